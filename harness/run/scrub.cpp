#include "harness/run/scrub.h"

#include <fcntl.h>
#include <zlib.h>

#include <array>
#include <cstring>

#include "harness/launch/fork_server.h"
#include "harness/plan/command.h"
#include "harness/record/mapped_file.h"
#include "harness/record/tensorboard.h"

namespace fp8check {
namespace {

namespace fs = std::filesystem;

// Stars keep every offset and length in a binary file right.
void write_with_stars(const Path& path, std::string_view bytes,
                      const std::vector<Secrets::Span>& spans) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  bool written = static_cast<bool>(file);
  size_t done = 0;
  for (const Secrets::Span& span : spans) {
    written = written && write_all(file.get(), bytes.substr(done, span.begin - done)) &&
              write_all(file.get(), std::string(span.end - span.begin, '*'));
    done = span.end;
  }
  if (!written || !write_all(file.get(), bytes.substr(done))) throw_errno("write", path.string());
}

// Of a safetensors file only the header is text.
std::optional<std::string_view> safetensors_header(const Path& path, std::string_view bytes) {
  uint64_t length = 0;
  if (path.extension() != ".safetensors" || bytes.size() < sizeof length) return std::nullopt;
  std::memcpy(&length, bytes.data(), sizeof length);
  if (length > bytes.size() - sizeof length) return std::nullopt;
  return bytes.substr(0, sizeof length + length);
}

void scrub_binary(const Path& path, std::string_view bytes, const Secrets& secrets) {
  const std::optional<std::string_view> header = safetensors_header(path, bytes);
  // Checkpoints are too large to search for no more than the forms of unknown secrets.
  constexpr size_t kAlwaysSearched = size_t{64} << 20U;
  if (!header && secrets.empty() && bytes.size() > kAlwaysSearched) return;
  const auto spans =
      secrets.find(header.value_or(bytes), header ? Medium::kNames : Medium::kBinary);
  if (spans.empty()) return;
  fs::remove(path);  // not in place: it may be mapped, or have a hard link elsewhere
  write_with_stars(path, bytes, spans);
  if (is_event_file(bytes)) write_file(path, with_new_checksums(read_file(path, bytes.size())));
}

// A record must stay one, so only the lines that hold prose lose what may be an ordinary word.
std::string scrubbed_record(std::string_view text, const Secrets& secrets) {
  Strings lines = split(text, '\n');
  for (std::string& line : lines) {
    if (secrets.find(line).empty()) continue;
    Json json = Json::parse(line, nullptr, false);
    const std::string type = json.is_object() ? dump_json(json["type"]) : "";
    if (is_in(type, Strings{"\"start\"", "\"error\"", "\"note\"", "\"unsupported\""})) {
      for (const auto& [key, value] : json.items()) {
        if (key != "type") value = secrets.scrub_json(value);
      }
      line = dump_json(json);
    }
    line = secrets.scrub(line, json.is_object() ? Medium::kNames : Medium::kText);
  }
  return join(lines, "\n");
}

bool unpacks_to_a_secret(const Path& path, const Secrets& secrets) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) return true;
  constexpr size_t kBlock = size_t{1} << 20U;
  constexpr size_t kOverlap = size_t{16} << 10U;
  std::string window;
  for (std::string block(kBlock, '\0');;) {
    const int count = gzread(file.get(), block.data(), kBlock);
    if (count <= 0) return false;
    window.erase(0, window.size() - std::min(window.size(), kOverlap)).append(block, 0, count);
    if (!secrets.find(window, Medium::kBinary).empty()) return true;
  }
}

void leave_out(const Path& path, const std::string& why) {
  fs::remove(path);
  write_file(path, "fp8check left this file out: " + why + "\n");
}

void scrub_file(const Path& path, const Secrets& secrets) {
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  if (bytes.starts_with("\x1f\x8b") && unpacks_to_a_secret(path, secrets))
    return leave_out(path, "it was compressed, and held a secret");
  constexpr size_t kSniffed = 8192;
  if (bytes.substr(0, kSniffed).find('\0') != bytes.npos) return scrub_binary(path, bytes, secrets);
  if (secrets.find(bytes).empty()) return;
  const bool is_record = path.extension() == ".jsonl" && path.stem().string().starts_with("rank-");
  write_file(path, is_record ? scrubbed_record(bytes, secrets) : secrets.scrub(bytes));
}

// Returns whether `path` is safe now.
bool scrub_tree(const Path& path, const Path& root, const Secrets& secrets) {
  std::error_code error;
  try {
    bool safe = true;
    const fs::file_status status = fs::symlink_status(path, error);
    if (fs::is_symlink(status)) {
      // An upload follows links, and what they lead to is not ours to change.
      const Path target = fs::weakly_canonical(path, error);
      if (!error && *target.lexically_relative(root).begin() == "..")
        leave_out(path, "it was a link to " + secrets.scrub(target.string()));
    } else if (fs::is_directory(status)) {
      for (const Path& entry : std::vector<Path>(fs::directory_iterator(path), {}))
        safe = scrub_tree(entry, root, secrets) && safe;
    } else if (fs::is_regular_file(status)) {
      scrub_file(path, secrets);
    }
    const std::string name = path.filename().string();
    if (const std::string clean = secrets.scrub(name, Medium::kNames); clean != name)
      fs::rename(path, path.parent_path() / clean);
    return safe;
  } catch (const std::runtime_error&) {
    fs::remove_all(path, error);
    return !error;
  }
}

}  // namespace

void scrub_run_folder(const RunOutcome& outcome, const Secrets& secrets) {
  std::error_code absent;
  const Path root = fs::weakly_canonical(outcome.folder, absent);
  bool safe = scrub_tree(outcome.phases.front().scratch, root, secrets);
  for (const PhaseOutcome& phase : outcome.phases) {
    const LaunchSite site{.config_file = phase.out.parent_path() / "config.json"};
    for (const Path& path : {phase.out, site.config_file, site.probe_config_file()})
      safe = scrub_tree(path, root, secrets) && safe;
  }
  if (safe) fs::remove(outcome.folder / kUnscrubbedMark, absent);
}

void scrub_entry(CaseResult& entry, const Secrets& secrets) {
  Verdict& verdict = entry.verdict;
  const auto names = [&](std::string& text) { text = secrets.scrub(text, Medium::kNames); };
  const auto prose = [&](std::string& text) { text = secrets.scrub(text); };
  for (std::string* text : {&entry.id, &entry.baseline, &entry.reproduce, &verdict.blocked_by})
    names(*text);
  for (auto& [key, value] : entry.labels) names(value);
  entry.config = secrets.scrub_json(entry.config, Medium::kNames);
  verdict.evidence = secrets.scrub_json(verdict.evidence, Medium::kNames);
  prose(entry.reason);
  prose(verdict.unsupported);
  std::ranges::for_each(verdict.notes, prose);
  for (CheckResult& check : verdict.checks) {
    prose(check.note);
    names(check.compared);
    std::ranges::for_each(check.not_compared, names);
    for (Failure& failure : check.failures) {
      names(failure.tensor);
      for (std::string* text : {&failure.message, &failure.signature, &failure.log_tail})
        prose(*text);
    }
  }
}

void scrub_origin(Json& origin, const Secrets& secrets) {
  for (const char* key : {"arguments", "variables"}) {
    if (origin.contains(key)) origin[key] = secrets.scrub_json(origin[key]);
  }
}

}  // namespace fp8check
