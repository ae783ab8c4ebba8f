#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "harness/cases/yaml.h"

namespace fp8check {
namespace {

constexpr size_t kLargestYamlFile = 4 << 20;
constexpr size_t kDeepestYaml = 48;
constexpr size_t kMostYamlNodes = 500'000;   // after aliases are expanded
constexpr size_t kMostYamlBytes = 32 << 20;  // likewise

// Builds Nodes from yaml-cpp's events. Its own tree would hide duplicate keys and allow cycles.
class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(std::string_view source, std::string file, DuplicateKeys duplicates)
      : source_(source), file_(std::move(file)), duplicates_(duplicates) {}

  Node take_root() {
    problems_.throw_if_any();
    root_.where.file = file_;
    return std::move(root_);
  }

  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    finish({.where = place(mark)}, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    refuse_negation(mark, tag, value);
    if (tag == "!") require_closing_quote(mark);
    const bool quoted = tag == "!" || tag.ends_with(":str");
    finish({.kind = Node::Kind::kScalar, .where = place(mark), .text = value, .quoted = quoted},
           anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      throw InputError(place(mark), "this alias is inside its own anchor", "remove the cycle");
    }
    charge(found->second, open_.size(), place(mark));
    attach(found->second);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(Node::Kind::kList, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(Node::Kind::kMap, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  Location place(const YAML::Mark& mark) const { return {file_, mark.line + 1, mark.column + 1}; }

  std::string_view source_at(const YAML::Mark& mark) const {
    return source_.substr(std::min(static_cast<size_t>(mark.pos), source_.size()));
  }

  // Tags are dropped, which would read `! sp` as `sp` and `!sp` as nothing. Quoted text has the tag
  // "!" without anyone writing it.
  void refuse_negation(const YAML::Mark& mark, const std::string& tag, const std::string& value) {
    if (tag == "!" ? source_at(mark).starts_with('!') : tag.starts_with('!') && value.empty()) {
      problems_.add(place(mark),
                    fmt::format("YAML takes `{}` for a tag, and fp8check has none", tag),
                    "negate with `not`, and quote text that starts with `!`");
    }
  }

  // yaml-cpp lets a quote that is never closed take in the rest of the file.
  void require_closing_quote(const YAML::Mark& mark) const {
    std::string_view text = source_at(mark);
    if (text.starts_with('&'))
      text = trim(text.substr(std::min(text.find_first_of(" \t\n"), text.size())));
    if (!text.starts_with('"') && !text.starts_with('\'')) return;
    for (size_t at = 1; at < text.size(); ++at) {
      if (text[0] == '"' ? text[at] == '\\' : text.substr(at, 2) == "''") {
        ++at;
      } else if (text[at] == text[0]) {
        return;
      }
    }
    throw InputError(place(mark), "this quote is never closed",
                     fmt::format("end the text with {}", text[0]));
  }

  static void limit_depth(size_t depth, const Location& where) {
    if (depth > kDeepestYaml) {
      throw InputError(where, fmt::format("the YAML nests deeper than {} levels", kDeepestYaml),
                       "flatten it");
    }
  }

  // Counts a copy of `node` against the limits.
  void charge(const Node& node, size_t depth, const Location& where) {
    limit_depth(depth, where);
    bytes_ += node.text.size() + node.key.size();
    if (++nodes_ > kMostYamlNodes || bytes_ > kMostYamlBytes) {
      throw InputError(where,
                       fmt::format("the YAML expands past the limit of {} nodes or {} MiB",
                                   with_commas(kMostYamlNodes), kMostYamlBytes >> 20U),
                       "use fewer nested aliases, or split the file");
    }
    for (const Node& child : node.children) charge(child, depth + 1, where);
  }

  void open(Node::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    limit_depth(open_.size(), place(mark));
    open_.emplace_back(Node{.kind = kind, .where = place(mark)}, anchor);
  }

  void close() {
    auto [node, anchor] = std::move(open_.back());
    open_.pop_back();
    if (node.is_map()) node.children = merged(keyed(std::move(node.children)));
    finish(std::move(node), anchor);
  }

  void finish(Node node, YAML::anchor_t anchor) {
    charge(anchor == YAML::NullAnchor ? Node{} : node, open_.size(), node.where);
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    attach(std::move(node));
  }

  void attach(Node node) {
    if (!open_.empty()) {
      open_.back().first.children.push_back(std::move(node));
    } else if (root_.is_null()) {
      root_ = std::move(node);
    } else if (!node.is_null()) {
      throw InputError(node.where, "a second YAML document starts here",
                       "keep one document in each file");
    }
  }

  // [key, value, key, value...] to values that carry their keys.
  std::vector<Node> keyed(std::vector<Node> alternating) {
    std::vector<Node> entries;
    std::map<std::string, size_t> seen;
    for (size_t i = 0; i + 1 < alternating.size(); i += 2) {
      const Node& key = alternating[i];
      Node& value = alternating[i + 1];
      if (!key.is_scalar()) {
        problems_.add(key.where, "a key must be a word", "quote it if it starts with `{` or `[`");
        continue;
      }
      value.key = key.text;
      value.key_where = key.where;
      if (value.is_null()) value.where = key.where;
      const auto [earlier, is_new] = seen.emplace(key.text, entries.size());
      if (is_new || key.text == "<<") {
        entries.push_back(std::move(value));
      } else if (duplicates_ == DuplicateKeys::kLastWins) {
        entries[earlier->second] = std::move(value);
      } else {
        problems_.add(key.where,
                      fmt::format("`{}` is set twice; the first is on line {}", key.text,
                                  entries[earlier->second].key_where.line),
                      "keep one of them");
      }
    }
    return entries;
  }

  // Replaces each `<<` by the entries that it brings. A mapping's own keys win, then earlier
  // merges.
  static std::vector<Node> merged(std::vector<Node> entries) {
    std::set<std::string> taken;
    for (const Node& entry : entries) taken.insert(entry.key);
    std::vector<Node> result;
    for (Node& entry : entries) {
      if (entry.key != "<<") {
        result.push_back(std::move(entry));
        continue;
      }
      for (const Node& source : entry.items()) {
        for (const Node& inherited : source.entries()) {
          if (taken.insert(inherited.key).second) result.push_back(inherited);
        }
      }
    }
    return result;
  }

  std::string_view source_;
  std::string file_;
  DuplicateKeys duplicates_;
  std::vector<std::pair<Node, YAML::anchor_t>> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  Node root_;
  Problems problems_;
  size_t nodes_ = 0;
  size_t bytes_ = 0;
};

// Text from a web page has these. Where YAML needs a plain space, they would join a key or a value.
void refuse_invisible_spaces(const std::string& text, const std::string& file) {
  int number = 0;
  for (const std::string& whole : split(text, '\n')) {
    ++number;
    const std::string line = whole.substr(0, whole.find('#'));
    for (const char* odd : {"\u00A0", "\u200B", "\uFEFF"}) {
      const size_t at = line.find(odd);
      if (at == std::string::npos) continue;
      const std::string_view before = trim(std::string_view(line).substr(0, at));
      if (!before.empty() && !is_in(before.back(), std::string_view(":,-"))) continue;
      throw InputError({file, number, static_cast<int>(at) + 1},
                       "this is a no-break or invisible space", "type a plain space, or none");
    }
  }
}

// YAML forbids tabs in indentation, but editors insert them. Where a file indents with tabs alone
// its meaning is plain; a mix with spaces depends on the tab width, so it is refused.
std::string without_tab_indents(const std::string& text, const std::string& file) {
  if (text.find('\t') == std::string::npos) return text;
  Strings lines = split(text, '\n');
  int first_tabbed = 0;
  bool spaced = false;
  for (size_t i = 0; i < lines.size(); ++i) {
    std::string& line = lines[i];
    const size_t indent = line.find_first_not_of(" \t");
    if (indent == std::string::npos) line.clear();
    if (line.empty() || indent == 0) continue;
    const size_t tabs = line.find_first_not_of('\t');
    if (line[indent] != '#') {
      if (tabs == 0) spaced = true;
      if (tabs > 0 && first_tabbed == 0) first_tabbed = static_cast<int>(i) + 1;
    }
    line.replace(0, tabs, 2 * tabs, ' ');
  }
  if (spaced && first_tabbed > 0) {
    throw InputError({file, first_tabbed, 1},
                     "this line is indented with a tab, and others with spaces",
                     "indent with spaces");
  }
  return join(lines, "\n");
}

}  // namespace

Node parse_yaml(const std::string& text, const std::string& file, DuplicateKeys duplicates) {
  if (const size_t nul = text.find('\0'); nul != std::string::npos) {
    const auto line = std::count(text.begin(), text.begin() + static_cast<ptrdiff_t>(nul), '\n');
    throw InputError({file, static_cast<int>(line) + 1}, "the file is not text: it has a NUL byte",
                     "save it as UTF-8");
  }
  refuse_invisible_spaces(text, file);
  const std::string source = without_tab_indents(text, file);
  std::istringstream stream(source);
  TreeBuilder builder(source, file, duplicates);
  try {
    YAML::Parser parser(stream);
    // yaml-cpp yields empty documents without end for some stray characters, such as a lone comma.
    constexpr int kMostDocuments = 100;
    for (int count = 0; parser.HandleNextDocument(builder); ++count) {
      if (count == kMostDocuments) {
        throw InputError({file}, "not valid YAML: stray punctuation outside any list or mapping",
                         "look for a comma at the start of a line or after the last bracket");
      }
    }
  } catch (const YAML::Exception& error) {
    throw InputError({file, error.mark.line + 1, error.mark.column + 1},
                     "not valid YAML: " + error.msg,
                     "check the indentation and brackets here and just above, and quote text that "
                     "holds `: `, ` #` or braces");
  }
  return builder.take_root();
}

Node read_yaml(const Path& path, DuplicateKeys duplicates) {
  return parse_yaml(read_text(path, kLargestYamlFile), display_path(path), duplicates);
}

}  // namespace fp8check
