#include "harness/checks/completed/crash.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "harness/base/regex.h"
#include "harness/base/text.h"
#include "harness/record/mapped_file.h"

namespace fp8check {
namespace {

constexpr size_t kLongestCrashLine = 400;

bool follows_from_another(const std::string& summary) {
  constexpr std::array kSigns{"childfailederror",   "signalexception", "closed by peer",
                              "reset by peer",      "broken pipe",     "remote process exited",
                              "ncclremoteerror",    "failed to recv",  "processexitedexception",
                              "calledprocesserror", "another rank"};
  const std::string text = lower(summary);
  return std::any_of(kSigns.begin(), kSigns.end(),
                     [&](const char* sign) { return text.find(sign) != std::string::npos; });
}

struct CrashPatterns {
  // As torch, torchrun's --tee and srun's --label write it.
  Regex prefix{R"(^(\[(rank|default)(?<rank>\d{1,6})\]: ?| *(?<rank>\d{1,6}): )+(?<rest>.*))", {}};
  Regex python_frame{R"re(^\s+File "(?<file>.*)", line (?<line>\d+)(, in (?<function>.*))?)re", {}};
  Regex uncaught{
      R"(terminat(e called after throwing an instance of '|ing .*of type )(?<type>[\w:<>]*\w))",
      {}};
  Regex cpp_frame{R"(^Exception raised from (?<function>\S+) at (?<file>\S+):(?<line>\d+))", {}};
  Regex stated{R"(^\S+: rank (?<rank>\d{1,6}): (?<cause>.+))", {}};
  Regex level{R"(^\S*(INFO|DEBUG|WARN|[Ii]nfo|[Dd]ebug|[Ww]arn))", {}};
  Regex launcher{R"(failed \(exitcode: (?<code>-?\d+)\) local_rank: (?<rank>\d{1,6}))", {}};
  Regex global_rank{R"(^  rank +: (?<rank>\d{1,6}) \(local_rank: (?<local>\d{1,6}))", {}};
  Regex slurm_task{R"(^srun: error: \S+: tasks? (?<rank>\d{1,6})[-,\d]*: (?<cause>.+))", {}};
};

std::optional<int> rank_in(const Regex::Groups& groups) {
  return static_cast<int>(parse_integer(groups.at("rank")).value_or(0));
}

std::string frame_in(const Regex::Groups& groups) {
  const std::string place =
      fmt::format("{}:{}", Path(groups.at("file")).filename().string(), groups.at("line"));
  return groups.contains("function") ? fmt::format("{} in {}", place, groups.at("function"))
                                     : place;
}

class CrashScanner {
 public:
  explicit CrashScanner(const CrashPatterns& patterns) : patterns_(patterns) {}

  void scan(std::string_view line) {
    std::optional<int> rank;
    if (const auto prefixed = patterns_.prefix.search(line)) {
      rank = rank_in(*prefixed);
      line = prefixed->at("rest");
    }
    if (!scan_python(line, rank)) scan_native(line, rank);
  }

  // Of the rank that crashed first, its last crash: earlier ones were caught, or chained to it.
  std::optional<Crash> result() {
    // A line with a rank may be mere progress, so it counts only where no exception explains the
    // end.
    crashes_.insert(crashes_.end(), stated_.begin(), stated_.end());
    for (Crash& crash : crashes_) crash.secondary = follows_from_another(crash.summary);
    const auto first = std::find_if(crashes_.begin(), crashes_.end(),
                                    [](const Crash& crash) { return !crash.secondary; });
    if (first == crashes_.end()) {
      return launched_ || crashes_.empty() ? launched_ : crashes_.front();
    }
    const bool thrown = crashes_.end() - first > std::ssize(stated_);
    Crash crash = *std::find_if(
        crashes_.rbegin() + (thrown ? std::ssize(stated_) : 0), crashes_.rend(),
        [&](const Crash& other) { return !other.secondary && other.rank == first->rank; });
    if (!crash.rank && launched_) crash.rank = launched_->rank;
    return crash;
  }

 private:
  bool scan_python(std::string_view line, std::optional<int> rank) {
    if (const auto frame = patterns_.python_frame.search(line)) {
      open_frames_[rank] = frame_in(*frame);
      return true;
    }
    const auto open = open_frames_.find(rank);
    if (open == open_frames_.end() || line.empty() || line[0] == ' ') return false;
    const std::string_view type = line.substr(0, line.find(':'));
    const auto in_name = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '.' || c == '_';
    };
    if (!std::all_of(type.begin(), type.end(), in_name)) return false;
    crashes_.push_back(
        {std::string(trim(line)), open->second, fmt::format("{} at {}", type, open->second), rank});
    open_frames_.erase(open);
    return true;
  }

  void scan_native(std::string_view line, std::optional<int> rank) {
    constexpr std::string_view kWhat = "what():";
    if (const auto uncaught = patterns_.uncaught.search(line)) {
      cpp_type_ = uncaught->at("type");
      crashes_.push_back({cpp_type_, "", cpp_type_, rank});
    } else if (!cpp_type_.empty() && trim(line).starts_with(kWhat)) {
      Crash& crash = crashes_.back();
      crash.summary = fmt::format("{}: {}", cpp_type_, trim(trim(line).substr(kWhat.size())));
      crash.signature = without_numbers(crash.summary);
    } else if (const auto frame = patterns_.cpp_frame.search(line); frame && !cpp_type_.empty()) {
      crashes_.back().frame = frame_in(*frame);
      crashes_.back().signature =
          fmt::format("{} at {}", std::exchange(cpp_type_, ""), frame_in(*frame));
    } else if (const auto stated = patterns_.stated.search(line)) {
      const std::string cause(stated->at("cause"));
      if (!patterns_.level.search(line))
        stated_.push_back(
            {cause, "", without_numbers(cause.substr(0, cause.find(';'))), rank_in(*stated)});
    } else {
      scan_launcher(line);
    }
  }

  void scan_launcher(std::string_view line) {
    if (launched_) {
      // torchrun first names the rank within its node; only its summary has the global one.
      const auto named = patterns_.global_rank.search(line);
      if (named && named->at("local") == local_rank_) launched_->rank = rank_in(*named);
    } else if (const auto ended = patterns_.launcher.search(line)) {
      const std::string cause = fmt::format("its launcher saw exit code {}", ended->at("code"));
      launched_ = {cause, "", cause, rank_in(*ended)};
      local_rank_ = ended->at("rank");
    } else if (const auto task = patterns_.slurm_task.search(line)) {
      const std::string cause = fmt::format("srun says: {}", task->at("cause"));
      launched_ = {cause, "", cause, rank_in(*task)};
    }
  }

  const CrashPatterns& patterns_;
  std::vector<Crash> crashes_;
  std::vector<Crash> stated_;
  std::map<std::optional<int>, std::string> open_frames_;  // of tracebacks that are under way
  std::string cpp_type_;
  std::optional<Crash> launched_;
  std::string local_rank_;  // of `launched_`
};

// Each run has a folder of its own, and so may have a temporary one.
std::string without_paths(std::string_view text) {
  constexpr std::string_view kAroundPath = " \t'\"`()[]<>";
  std::string result;
  for (size_t first = 0; first < text.size();) {
    const size_t end = std::min(text.find_first_of(kAroundPath, first), text.size());
    const std::string_view word = text.substr(first, end - first);
    const bool is_path = (word.size() > 1 && word[0] == '/') || word.find("runs/") != word.npos;
    result.append(is_path ? "PATH" : word).append(text.substr(end, 1));
    first = end + 1;
  }
  return result;
}

}  // namespace

std::optional<Crash> find_crash(std::string_view log) {
  static const CrashPatterns patterns;
  CrashScanner scanner(patterns);
  for_each_line(printable(log), [&](std::string_view line, int /*number*/) {
    scanner.scan(line.substr(0, kLongestCrashLine));
  });
  return scanner.result();
}

std::string without_numbers(std::string_view text) {
  std::string result;
  bool in_word = false;  // the 8 of "fp8" is no number
  bool in_number = false;
  for (const unsigned char c : without_paths(text)) {
    const bool digit = std::isdigit(c) != 0;
    if (!digit) in_word = std::isalpha(c) != 0;
    if (!digit || !in_number) result += digit && !in_word ? 'N' : static_cast<char>(c);
    in_number = digit && !in_word;
    if (result.ends_with("N, N")) result.resize(result.size() - 3);  // a shape, or a list of ranks
  }
  return result;
}

}  // namespace fp8check
