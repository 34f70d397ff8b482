// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The functions of dtopt-c/Checkpoint.h.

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

dtopt_error dtopt_checkpoint_notes(const char *path, const dtopt_note **notes,
                                   size_t *count) {
  if (!path || !notes || !count)
    return "dtopt_checkpoint_notes was given a null pointer";
  thread_local std::vector<std::pair<std::string, std::string>> texts;
  thread_local std::vector<dtopt_note> listed;
  texts.clear();
  listed.clear();
  return guarded([&] {
    checkpoint::Reader file(path);
    checkpoint::verifyHeader(file);
    const std::string prefix = checkpoint::noteKey("");
    for (const auto &[key, text] : file.getHeader().metadata)
      if (key.starts_with(prefix))
        texts.emplace_back(key.substr(prefix.size()), text);
    for (const auto &[key, text] : texts)
      listed.push_back({key.c_str(), text.c_str()});
    *notes = listed.data();
    *count = listed.size();
  });
}

dtopt_error dtopt_checkpoint_note(const char *path, const char *key,
                                  const char **text) {
  if (!path || !key || !text)
    return "dtopt_checkpoint_note was given a null pointer";
  *text = nullptr;
  const dtopt_note *notes = nullptr;
  size_t count = 0;
  dtopt_error error = dtopt_checkpoint_notes(path, &notes, &count);
  for (const dtopt_note &note : std::span(notes, count))
    if (std::string_view(note.key) == key)
      *text = note.text;
  return error;
}
