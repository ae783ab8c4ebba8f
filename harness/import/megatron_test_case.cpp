#include "harness/import/megatron_test_case.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "harness/import/megatron_arguments.h"
#include "harness/import/small_megatron.h"
#include "harness/record/metrics.h"

namespace fp8check {
namespace {

bool mentions(const Path& config, std::string_view word) {
  const Path folder = std::filesystem::absolute(config).parent_path();
  return (folder.parent_path().filename() / folder.filename()).string().find(word) !=
         std::string::npos;
}

// Their recipes name the script, and a test's folder tells the model. Scripts have moved between
// releases: the one in the test's own checkout is taken, and without a checkout the newest.
Path script_for(const Path& config) {
  struct Model {
    const char* word;
    const char* newest;
    const char* older;
  };
  constexpr std::array kModels{Model{"bert", "examples/bert/pretrain_bert.py", "pretrain_bert.py"},
                               Model{"t5", "examples/t5/pretrain_t5.py", "pretrain_t5.py"},
                               Model{"llava", "pretrain_vlm.py", "pretrain_vlm.py"},
                               Model{"mamba", "pretrain_hybrid.py", "pretrain_mamba.py"},
                               Model{"hybrid/", "pretrain_hybrid.py", "pretrain_mamba.py"}};
  for (const Model& model : kModels) {
    if (!mentions(config, model.word)) continue;
    for (Path folder = config.parent_path(); folder.has_relative_path();
         folder = folder.parent_path()) {
      for (const char* script : {model.newest, model.older}) {
        if (std::filesystem::exists(folder / script)) return script;
      }
    }
    return model.newest;
  }
  return "pretrain_gpt.py";
}

class TestTranslator {
 public:
  explicit TestTranslator(const Path& config)
      : config_(config),
        root_(read_yaml(config, DuplicateKeys::kLastWins)),
        type_(setting("TEST_TYPE", "regular")),
        arguments_(root_.at("MODEL_ARGS"), type_ == "frozen-start" || type_ == "release") {
    if (const std::string mode = setting("MODE", "pretraining"); mode != "pretraining") {
      throw InputError(root_.at("MODE").where,
                       fmt::format("this test is of the mode `{}`, not of pretraining", mode),
                       "fp8check judges a trainer by its loss at each step");
    }
    if (const Node* variables = root_.find("ENV_VARS")) {
      for (const Node& entry : variables->entries())
        variables_[entry.key] = entry.is_null() ? "" : entry.scalar();
    }
  }

  TranslatedTest translate(const std::string& name, int gpus, const Strings& environments) {
    test_.steps = arguments_.last_step();
    const bool slow =
        type_ == "release" || mentions(config_, "weekly") || mentions(config_, "nightly");
    write("# Imported from a Megatron-LM functional test. MEGATRON_LM_DIR names the checkout.\n");
    write(fmt::format("tier: {}\ntimeout: {}\n", slow ? "L2" : "L1", slow ? 86400 : 3600));
    if (is_set("SKIP_PYTEST")) write("compare: off\n");
    write(fmt::format("config: {{steps: {}, {}}}\n", test_.steps, take_layout(gpus)));
    write(fmt::format("matrix: {{environment: [{}]}}\n", join(environments, ", ")));
    write(fmt::format("trainer:\n  name: {}\n", dump_json(name)));
    write("  transports: [{name: nccl, devices: [cuda]}]\n  cwd: \"{env.MEGATRON_LM_DIR}\"\n");
    write_variables();
    write_metrics();
    write_command();
    list_dropped_settings();
    return test_;
  }

  TranslatedTest shrink(int gpus, const Path& home) {
    if (const Path script = script_for(config_); script != "pretrain_gpt.py") {
      throw InputError({display_path(config_)},
                       fmt::format("this is a test of {}, and only GPT is shrunk", script.string()),
                       "import it without --small");
    }
    arguments_.last_step();  // refuses what is no training run
    SmallMegatron small = shrink_megatron(arguments_.flags(), stated_gpus(gpus), home);
    if (type_.ends_with("resume")) small.config["resume_at"] = "2";
    small.config.merge(small.layout);
    KeyValues variables;
    for (const auto& [name, value] : variables_) {
      if (name == "NVTE_CPU_OFFLOAD_V1") variables[name] = value;  // the rest tune GPUs
    }
    test_.dropped = small.flags.notes;
    if (type_ == "checkpoint-consistency")
      test_.dropped.push_back(fmt::format("the test type `{}`: only its first run is made", type_));
    write("# A Megatron-LM functional test, shrunk. MEGATRON_LM_DIR names the checkout.\n");
    write(yaml_comments(test_.dropped));
    write(fmt::format("tier: L1\ngolden: off\nconfig: {}\n", yaml_mapping(small.config)));
    write("trainer:\n" + small.manifest(variables, small.flags.refusals, "  "));
    return test_;
  }

 private:
  void write(std::string_view text) { test_.yaml += text; }

  std::string setting(std::string_view name, const std::string& otherwise) const {
    const Node* node = root_.find(name);
    return node != nullptr ? node->scalar() : otherwise;
  }

  bool is_set(const std::string& variable) const {
    return variables_.contains(variable) && variables_.at(variable) == "1";
  }

  int stated_gpus(int otherwise) const {
    const Node* variables = root_.find("MODEL_ENV_VARS");
    variables = variables != nullptr ? variables->find("MODEL_ARGS") : root_.find("ENV_VARS");
    const Node* count = variables != nullptr ? variables->find("GPUS_PER_NODE") : nullptr;
    return count != nullptr ? static_cast<int>(std::clamp<int64_t>(count->as_integer(), 1, 1024))
                            : otherwise;
  }

  // The sizes become keys of the case, so that they can be made axes.
  std::string take_layout(int gpus) {
    Strings sizes;
    int64_t model = 1;
    for (const auto& [key, flag] : {std::pair{"tp", "--tensor-model-parallel-size"},
                                    {"pp", "--pipeline-model-parallel-size"},
                                    {"cp", "--context-parallel-size"}}) {
      const std::optional<int> size = arguments_.integer(flag);
      if (!size) continue;
      model = std::min<int64_t>(model * *size, INT32_MAX);
      sizes.push_back(fmt::format("{}: {}", key, *size));
      arguments_.set(flag, fmt::format("{{{}}}", key));
    }
    gpus = stated_gpus(gpus);
    if (gpus % model != 0) {
      test_.dropped.push_back(
          fmt::format("its GPU count: {} do not fit a model on {}, so set `dp`", gpus, model));
    }
    sizes.push_back(fmt::format("dp: {}", std::max<int64_t>(gpus / model, 1)));
    return join(sizes, ", ");
  }

  void write_variables() {
    // Their launch script sets these, and the order of sums depends on them.
    std::map<std::string, std::string> all = variables_;
    all.insert({{"NCCL_ALGO", "Ring"},
                {"NCCL_PROTO", "simple"},
                {"NCCL_NVLS_ENABLE", "0"},
                {"NCCL_COLLNET_ENABLE", "0"}});
    write("  env:\n");
    for (const auto& [name, value] : all) {
      if (name == "SKIP_PYTEST" || name.starts_with("NON_DETERMIN")) continue;
      write(fmt::format("    {}: {}\n", dump_json(name), dump_json(megatron_template(value))));
    }
  }

  // As in their own tests: equal to five decimals, or else within a band.
  void write_metrics() {
    const bool repeatable = !is_set("NON_DETERMINSTIC_RESULTS") &&
                            !is_set("NON_DETERMINISTIC_RESULTS") &&
                            !is_set("NVTE_ALLOW_NONDETERMINISTIC_ALGO");
    const Node* listed = root_.find("METRICS");
    Strings tags = listed != nullptr ? listed->scalars() : Strings{"num-zeros"};
    tags.insert(tags.begin(), "lm loss");
    Strings names;
    Strings tolerances;
    for (const std::string& tag : tags) {
      const std::string name = metric_name(tag);
      if (is_in(name, test_.metrics)) continue;
      if (name.find("time") != std::string::npos) {
        test_.dropped.push_back(fmt::format("the metric `{}`: timings are not judged", tag));
        continue;
      }
      test_.metrics.push_back(name);
      names.push_back(dump_json(tag));
      const double band = name == "num_zeros" ? 0.2 : 0.05;
      tolerances.push_back(fmt::format("{}: {}", dump_json(name),
                                       repeatable && !name.starts_with("mem_") ? 0 : band));
    }
    arguments_.set("--tensorboard-dir", "{out}/tensorboard");
    write(fmt::format("  metrics: {{reader: tensorboard, every: {}, names: [{}]}}\n",
                      arguments_.integer("--tensorboard-log-interval").value_or(1),
                      join(names, ", ")));
    write(fmt::format("  tolerance: {{{}}}\n", join(tolerances, ", ")));
  }

  void write_command() {
    const Path script = script_for(config_);
    if (script != "pretrain_gpt.py")
      test_.dropped.push_back(fmt::format("its script: {} is assumed", script.string()));
    // As a module, a script below the checkout's root can still import what lies there.
    const std::string words =
        script.has_parent_path()
            ? "-m, " + join(split(Path(script).replace_extension().string(), '/'), ".")
            : script.string();
    write(fmt::format("  command:\n    - [\"{{python}}\", {}]\n", words));
    const Node* second = type_ == "ckpt-resume" ? root_.find("MODEL_ARGS_2") : nullptr;
    if (second == nullptr) write(arguments_.yaml("    "));
    if (type_ != "ckpt-resume") return;

    const int half = test_.steps / 2;
    if (half % arguments_.integer("--save-interval").value_or(INT32_MAX) != 0) {
      test_.dropped.push_back(fmt::format(
          "its resume: no checkpoint is saved at step {}, so set --save-interval", half));
    }
    write("  phases:\n    - name: train\n");
    if (second != nullptr) write("      args:\n" + arguments_.yaml("        "));
    write(fmt::format("    - name: resume\n      first_step: {}\n", half + 1));
    std::string resumed;
    if (second != nullptr) {
      MegatronArguments arguments(*second, false);
      arguments.set("--tensorboard-dir", "{out}/tensorboard");
      write(fmt::format("      last_step: {}\n", arguments.last_step()));
      resumed = arguments.yaml("        ");
    }
    write(fmt::format("      args:\n{}        - [--ckpt-step, \"{}\"]\n", resumed, half));
  }

  void list_dropped_settings() {
    constexpr std::array kCarried{"ENV_VARS",  "MODEL_ENV_VARS", "MODEL_ARGS", "BASE_MODEL_ARGS",
                                  "TEST_TYPE", "MODE",           "METRICS"};
    for (const Node& entry : root_.entries()) {
      if (is_in(entry.key, kCarried) || (entry.key == "MODEL_ARGS_2" && type_ == "ckpt-resume")) {
        continue;
      }
      test_.dropped.push_back(entry.key == "LAUNCHER" ? "LAUNCHER: fp8check starts the ranks"
                                                      : "the setting " + entry.key);
    }
    if (type_ != "regular" && type_ != "ckpt-resume" && type_ != "frozen-start" &&
        type_ != "release") {
      test_.dropped.push_back(fmt::format("the test type `{}`: only its first run is made", type_));
    }
  }

  Path config_;
  Node root_;
  std::string type_;
  MegatronArguments arguments_;
  std::map<std::string, std::string> variables_;
  TranslatedTest test_;
};

}  // namespace

TranslatedTest translate_megatron_test(const Path& config, const std::string& name, int gpus,
                                       const Strings& environments) {
  return TestTranslator(config).translate(name, gpus, environments);
}

TranslatedTest shrink_megatron_test(const Path& config, int gpus, const Path& home) {
  return TestTranslator(config).shrink(gpus, home);
}

}  // namespace fp8check
