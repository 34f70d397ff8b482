#include "Job.h"

using namespace dtopt::runtime;

static Job &job() { return Job::current(); }

/// Runs `work` on the bucket if this rank holds it.
template <typename Work, typename... Args>
static void onBucket(int64_t index, Work work, Args... args) {
  if (Bucket *held = job().bucket(index))
    std::invoke(work, *held, args...);
}

void dtopt_rt_declare(const int64_t *manifest) { job().declare(manifest); }
void dtopt_rt_define(int64_t index, dtopt_function function) {
  job().define(index, function);
}
void dtopt_rt_select_device(void) { job().selectDevice(); }
void dtopt_rt_connect(void) { job().connect(); }
void dtopt_rt_allocate(void) { job().allocate(); }

int64_t dtopt_rt_position(int64_t group) {
  return job().instance(group).position;
}
void *dtopt_rt_param(int64_t param) { return job().heldParam(param).data; }
void *dtopt_rt_gradient(int64_t param) { return job().localGradient(param); }

void dtopt_rt_reduce(int64_t bucket) { onBucket(bucket, &Bucket::reduce); }
void dtopt_rt_scale(int64_t bucket, double factor) {
  onBucket(bucket, &Bucket::scale, factor);
}
void dtopt_rt_update_f32(int64_t bucket, float lr) {
  onBucket(bucket, &Bucket::update, lr);
}
void dtopt_rt_update_f64(int64_t bucket, double lr) {
  onBucket(bucket, &Bucket::update, lr);
}
void dtopt_rt_publish(int64_t bucket) { onBucket(bucket, &Bucket::publish); }
void dtopt_rt_zero(int64_t bucket) { onBucket(bucket, &Bucket::zero); }
void dtopt_rt_norm_add(int64_t bucket) { job().addToNorm(bucket); }
double dtopt_rt_norm_finish(void) { return job().finishNorm(); }

int64_t dtopt_rt_batch_create(void) { return job().createBatch(); }
void *dtopt_rt_batch_add(int64_t batch, int64_t kind, int64_t group,
                         int64_t peer, int64_t reduction, int64_t type,
                         int64_t count) {
  return job().batch(batch).add(
      {.kind = static_cast<dtopt_transfer_kind>(kind),
       .type = static_cast<dtopt_dtype>(type),
       .reduction = static_cast<dtopt_reduction>(reduction),
       .peer = peer,
       .count = count},
      job().instance(group));
}
void dtopt_rt_batch_yield(int64_t batch, int64_t transfer) {
  job().batch(batch).yield(transfer);
}
void dtopt_rt_batch_start(int64_t batch) { job().batch(batch).start(); }
void dtopt_rt_batch_wait(int64_t batch) { job().batch(batch).wait(); }
void *dtopt_rt_batch_result(int64_t batch, int64_t result) {
  return job().batch(batch).result(result);
}
void dtopt_rt_batch_release(int64_t batch) { job().releaseBatch(batch); }
