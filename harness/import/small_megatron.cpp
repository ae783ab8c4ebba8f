#include "harness/import/small_megatron.h"

#include <fmt/format.h>

#include <algorithm>

namespace fp8check {
namespace {

// The keys that the table set hold the original's values, and are cut down here.
class MegatronShrinker {
 public:
  MegatronShrinker(TranslatedFlags flags, int64_t ranks) : ranks_(ranks) {
    small_.config = flags.keys;
    small_.flags = std::move(flags);
  }

  SmallMegatron shrink() {
    settle_options();
    choose_layout();
    choose_overlap();
    choose_sizes();
    return small_;
  }

 private:
  bool has(const std::string& key) const { return small_.config.contains(key); }
  bool is(const std::string& key, std::string_view value) const {
    return has(key) && small_.config.at(key) == value;
  }
  bool take(const std::string& key) { return small_.config.erase(key) > 0; }
  int64_t original(const std::string& key) const {
    return std::clamp<int64_t>(small_.flags.number(key, 1), 1, 1 << 20);
  }
  int size(const std::string& axis) const {
    return small_.layout.contains(axis) ? std::stoi(small_.layout.at(axis)) : 1;
  }
  void set(const std::string& key, int64_t value) { small_.config[key] = std::to_string(value); }

  void settle_options() {
    if (has("mla")) take("kv_heads");
    if (has("fsdp")) small_.config["dist_opt"] = "on";
    if (is("te", "off") && has("sp")) {
      take("te");
      small_.flags.refusals.emplace_back(
          "--transformer-impl local: with sequence parallelism its layers need Apex's norms");
    }
    if (!has("te")) small_.config["te"] = "on";
  }

  void choose_layout() {
    for (const char* axis : {"tp", "pp", "cp", "ep"}) {
      if (take(axis) && original(axis) > 1) small_.layout[axis] = "2";
    }
    if (take("vpp") && original("vpp") > 1 && size("pp") > 1) small_.layout["vpp"] = "2";
    // Data parallelism that only filled the GPUs is left out. What shards over dp does over cp too.
    const bool had_dp = ranks_ > original("tp") * original("pp") * original("cp");
    const bool shards = has("dist_opt") || has("_overlap_grad") || has("_needs_dp");
    if (small_.layout.empty() || (size("cp") == 1 && (size("ep") > 1 || (had_dp && shards))))
      small_.layout["dp"] = "2";
    take("_needs_dp");
    if (take("_two_instances") && size("dp") * size("cp") == size("ep"))
      small_.layout["dp"] = std::to_string(2 * size("dp"));  // each expert needs a replica
    for (const char* key : {"fsdp", "ep_overlap"}) {
      if (take(key)) small_.layout[key] = "on";
    }
  }

  void choose_overlap() {
    Strings parts;
    if (take("_overlap_grad")) parts.emplace_back("grad");
    if (take("_overlap_param")) parts.emplace_back("param");
    if (take("_overlap_tp") && size("tp") > 1) parts.emplace_back("tp");
    const bool waits = take("_blocking_p2p");
    if (size("vpp") > 1) parts.emplace_back("p2p");
    if (size("vpp") > 1 && waits) {
      small_.flags.notes.emplace_back(
          "--no-overlap-p2p-communication: two interleaved stages must overlap their sends");
    }
    if (!parts.empty()) small_.layout["overlap"] = join(parts, "+");
  }

  // Where tiles are whole in every shard, layouts can be compared byte for byte.
  void choose_sizes() {
    const int tile = is("fp8", "block") ? 128 : 32;
    const bool tiled_tokens = is("fp8", "mxfp8") && small_.layout.contains("overlap") &&
                              small_.layout.at("overlap").find("tp") != std::string::npos;
    const int head = tile / 2 * (has("mla") ? 2 : 1);
    const int heads = has("kv_heads") && (size("cp") > 1 || has("fp8")) ? 8 : 4;
    const int chunks = size("pp") * size("vpp");
    set("layers", std::max(chunks, has("bf16_first_layers") || take("_uneven") ? 4 : 2));
    take("_uneven");
    set("heads", heads);
    set("hidden", int64_t{heads} * head);
    set("ffn", int64_t{2} * tile);
    set("seq", has("fp8") ? int64_t{2} * size("cp") * (tiled_tokens ? 128 : tile) : 32);
    if (has("kv_heads")) set("kv_heads", heads / 2);
    if (has("experts")) set("experts", 4);
    if (has("mtp")) set("mtp", std::min<int64_t>(small_.flags.number("mtp", 0), 2));
    set("global_batch", int64_t{std::max(2, size("dp"))} *
                            (size("pp") > 1 || small_.layout.contains("ep_overlap") ? 2 : 1));
    set("steps", 3);
  }

  int64_t ranks_;
  SmallMegatron small_;
};

}  // namespace

std::string SmallMegatron::manifest(KeyValues variables, const Strings& refusals,
                                    std::string_view indent) const {
  variables["NCCL_ALGO"] = "Ring";  // --deterministic-mode demands one
  std::string text =
      fmt::format("{0}extends: megatron-lm\n{0}env: {1}\n", indent, yaml_mapping(variables));
  const auto add = [&](std::string_view field, const Strings& items) {
    if (items.empty()) return;
    text += fmt::format("{}{}:\n{}", indent, field, yaml_items(items, std::string(indent) + "  "));
  };
  Strings needs;
  for (const std::string& package : flags.packages)
    needs.push_back(fmt::format("packages: {}", yaml_mapping({{package, ""}})));
  for (const std::string& cause : refusals)
    needs.push_back(fmt::format("refuse: {}", dump_json(literal_template(cause))));
  add("requires", needs);
  add("args", flags.arguments);
  return text;
}

SmallMegatron shrink_megatron(const std::vector<Flag>& flags, int64_t ranks, const Path& home) {
  const Node table = read_flag_table(home, "megatron");
  return MegatronShrinker(translate_flags(flags, table.at("flags")), ranks).shrink();
}

}  // namespace fp8check
