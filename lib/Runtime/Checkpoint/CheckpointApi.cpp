#include "Checkpoint.h"

#include "Format.h"

using namespace dtopt::runtime;

/// A Refusal leaves the job usable. After any other fault it is over.
template <typename Body>
static dtopt_error withPeers(dtopt_job *job, const char *activity,
                             bool hasArguments, const Body &body) {
  if (!job)
    return "the job is a null pointer";
  return guarded([&] {
    std::string refusal;
    job->runTogether(activity, [&] {
      try {
        Peers peers(*job);
        peers.attempt("", [&] {
          if (!hasArguments)
            fail("a checkpoint's path or notes are a null pointer");
        });
        body(peers);
      } catch (const Refusal &fault) {
        refusal = fault.what();
      }
    });
    if (!refusal.empty())
      fail(refusal);
  });
}

dtopt_error dtopt_job_save(dtopt_job *job, const char *path,
                           const dtopt_note *notes, size_t note_count) {
  return withPeers(job, "saving a checkpoint",
                   path && (notes || note_count == 0), [&](const Peers &peers) {
                     checkpoint::save(*job, peers, path, {notes, note_count});
                   });
}

dtopt_error dtopt_job_load(dtopt_job *job, const char *path) {
  return withPeers(
      job, "loading a checkpoint", path != nullptr,
      [&](const Peers &peers) { checkpoint::load(*job, peers, path); });
}

dtopt_error dtopt_checkpoint_note(const char *path, const char *key,
                                  const char **text) {
  if (!path || !key || !text)
    return "dtopt_checkpoint_note was given a null pointer";
  thread_local std::string note;
  *text = nullptr;
  return guarded([&] {
    checkpoint::Reader file(path);
    checkpoint::checkSeal(file);
    const auto &metadata = file.getHeader().metadata;
    if (auto found = metadata.find(checkpoint::noteKey(key));
        found != metadata.end()) {
      note = found->second;
      *text = note.c_str();
    }
  });
}
