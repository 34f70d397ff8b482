// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The flags of a run, and their help.

#include "RunOptions.h"

namespace cl = llvm::cl;

namespace dtopt {

RunOptions::RunOptions()
    : category("dtopt-run options"),
      programs(
          "program", cl::cat(category), cl::value_desc("name"),
          cl::desc("The program to call: main, or the only one, by default. "
                   "Repeat it to call several in turn in each step")),
      settings("set", cl::cat(category), cl::value_desc("name=value"),
               cl::desc("Give a value to the arguments with this dtopt.uniform "
                        "name, or to argK")),
      steps("steps", cl::cat(category), cl::init(1),
            cl::desc("How often to call the program, counting the steps before "
                     "--resume (default 1)")),
      saveEvery("save-every", cl::cat(category), cl::value_desc("steps"),
                cl::desc("Also save after every so many steps")),
      inputs(
          "inputs", cl::cat(category), cl::value_desc("path"),
          cl::desc("Safetensors file of parameters, gradients and arguments; "
                   "{rank} and {step} are filled in. Without it, values are "
                   "seeded random numbers")),
      outputs("outputs", cl::cat(category), cl::value_desc("path"),
              cl::desc("Safetensors file for parameters and results; {rank} is "
                       "filled in")),
      save("save", cl::cat(category), cl::value_desc("path"),
           cl::desc(
               "Write a checkpoint after the last step; {step} is filled in")),
      resume("resume", cl::cat(category), cl::value_desc("path"),
             cl::desc("Go on from this checkpoint")),
      profile("profile", cl::cat(category), cl::value_desc("path"),
              cl::desc("Write a Chrome trace here, and add NVTX ranges on "
                       "CUDA; {rank} is filled in")),
      profiledRanks("profile-ranks", cl::cat(category), cl::CommaSeparated,
                    cl::value_desc("0,3"),
                    cl::desc("Profile only these ranks")),
      timeLimit(
          "time-limit", cl::cat(category), cl::value_desc("seconds"),
          cl::desc("How long a rank waits for others before all fail, or inf "
                   "(default: DTOPT_TIME_LIMIT, or 600)")),
      checks("check", cl::cat(category),
             cl::desc("Compare uniform arguments, replicas and the types of "
                      "messages among the ranks, in each call")) {}

std::vector<std::string> RunOptions::toArguments() const {
  std::vector<std::string> words = {"--steps=" + std::to_string(steps),
                                    "--inputs=" + inputs,
                                    "--outputs=" + outputs,
                                    "--profile=" + profile,
                                    "--save=" + save,
                                    "--save-every=" + std::to_string(saveEvery),
                                    "--resume=" + resume,
                                    "--time-limit=" + timeLimit};
  if (checks)
    words.emplace_back("--check");
  for (unsigned rank : profiledRanks)
    words.push_back("--profile-ranks=" + std::to_string(rank));
  for (const std::string &program : programs)
    words.push_back("--program=" + program);
  for (const std::string &setting : settings)
    words.push_back("--set=" + setting);
  return words;
}

} // namespace dtopt
