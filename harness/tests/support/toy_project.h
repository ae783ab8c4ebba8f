#pragma once

#include "harness/cases/case_file.h"
#include "harness/tests/support/scratch.h"

namespace fp8check {

// A scratch project with the manifest runners/toy.yaml, for tests that launch nothing.
class ToyProject : public Scratch {
 public:
  ToyProject() {
    write("runners/toy.yaml", R"(
command: [train, --tp, "{tp}", {when: sp, args: --sp}]
keys:
  steps: {type: int, default: 8}
  heads: {type: int, default: 4}
  lr: {type: float, default: 1e-2}
  tp: {type: int, default: 1, min: 1, aliases: [tensor_model_parallel_size]}
  dp: {type: int, default: 1}
  sp: {type: bool, default: off}
  fp8: {type: enum, values: [off, delayed, current], default: off}
  overlap: {type: flags, values: [grad, tp, p2p], default: off}
  resume_tp: {type: int, default: 0}
  data: {type: path, default: ""}
invalid:
  - {when: heads % tp != 0, reason: "{heads} heads do not split over {tp} ranks", remedy: change tp}
  - {when: sp and tp == 1, reason: sp needs tp}
transports:
  - {name: nccl, devices: cuda, default: gpus >= ranks}
  - {name: threads, devices: [cpu, cuda], one_gpu: on}
phases:
  - {name: train, when: resume_tp > 0, set: {steps: "{steps // 2}"}}
  - {name: resume, when: resume_tp > 0, set: {tp: "{resume_tp}"}, args: --load}
baseline:
  - set: {dp: 1, overlap: off, resume_tp: 0}
  - {set: {tp: 1, sp: off}, when: fp8 != current}
twin: {set: {overlap: off}}
requires:
  - {when: dp == 7, packages: {megatron-core: ">=0.16"}}
  - {when: dp == 8, gpus: dp, reason: it is so}
)");
  }

  Path case_file(const std::string& body, const std::string& name = "m") const {
    return write("cases/" + name + ".yaml", "trainer: toy\ntier: L0\n" + body);
  }
  std::shared_ptr<const CaseFile> load(const std::string& body) const {
    return load_case_file(case_file(body), path());
  }
};

}  // namespace fp8check
