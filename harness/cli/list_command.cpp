#include <fmt/format.h>

#include "harness/cli/run_chosen.h"
#include "harness/plan/unset_values.h"

namespace fp8check {
namespace {

std::string describe_expansion(const ExpansionSummary& file) {
  std::string text = fmt::format("{} ({}): {}", display_path(file.file->path),
                                 join(file.file->tiers, ", "), counted(file.cases, "case"));
  if (file.strength > 0) {
    text += fmt::format(
        " of {:.0f} rows\n  strength-{} coverage: {:.4g}%, {} of {} possible combinations; {} more "
        "are invalid or excluded",
        file.matrix_rows, file.strength,
        100.0 * static_cast<double>(file.covered) /
            static_cast<double>(std::max<int64_t>(file.possible, 1)),
        with_commas(file.covered), with_commas(file.possible), with_commas(file.impossible));
  }
  for (const auto& [rule, left_out] : file.invalid) {
    text += fmt::format("\n  {} left out, where {}: {}", counted(left_out.rows, "invalid row"),
                        rule, left_out.example.cause);
  }
  if (file.excluded > 0) text += fmt::format("\n  {} excluded", counted(file.excluded, "row"));
  return inert(text);
}

void print_listing(const Listing& listing, std::ostream& out) {
  std::string text;
  for (const Case& subject : listing.cases) text.append(subject.id).append("\n");
  text += "\n";
  for (const ExpansionSummary& file : listing.files) text += describe_expansion(file) + "\n";
  for (const auto& [trainer, unset] : unset_values(listing.cases))
    text +=
        inert(fmt::format("No selected case of {} sets: {}", trainer, join(unset, ", "))) + "\n";
  out << text << counted(std::ssize(listing.cases), "case") << " selected\n";
}

Json expansion_json(const ExpansionSummary& file) {
  Json entry = {{"file", display_path(file.file->path)},
                {"cases", file.cases},
                {"invalid", file.invalid_rows()},
                {"excluded", file.excluded}};
  if (file.strength > 0) {
    entry["coverage"] = {{"strength", file.strength},
                         {"covered", file.covered},
                         {"possible", file.possible},
                         {"impossible", file.impossible}};
  }
  return entry;
}

// Case by case: one tree of a hundred thousand configs would double the memory.
void print_listing_json(const Listing& listing, std::ostream& out) {
  out << R"({"version": 1, "cases": [)";
  const CaseFile* file = nullptr;
  std::string of_file;
  for (const Case& subject : listing.cases) {
    out << (file == nullptr ? "\n" : ",\n");
    if (std::exchange(file, subject.file.get()) != subject.file.get()) {
      of_file = fmt::format(R"("file": {}, "tiers": {})", dump_json(display_path(file->path)),
                            dump_json(file->tiers));
    }
    out << fmt::format(R"({{"id": "{}", "config": {}, "ranks": {}, {}, "line": {}}})", subject.id,
                       dump_json(subject.config), subject.ranks, of_file, subject.where.line);
  }
  Json files = Json::array();
  for (const ExpansionSummary& expanded : listing.files) files.push_back(expansion_json(expanded));
  out << "\n], \"files\": " << dump_json(files)
      << ", \"unset\": " << dump_json(unset_values(listing.cases)) << "}\n";
}

}  // namespace

Action define_list(CLI::App& app) {
  const auto flags = std::make_shared<RunFlags>();
  flags->declare_selection(app);
  const CLI::Option* json =
      app.add_flag("--json")->description("Print the cases with their configs, as JSON");
  flags->declare_execution(app);
  flags->declare_verdict(app);
  return [flags, json](const Invocation& invocation) {
    const Listing listing =
        choose_cases(*flags, flags->options(), flags->host(invocation.environment)).listing;
    (json->count() > 0 ? print_listing_json : print_listing)(listing, invocation.out);
    return listing.cases.empty() ? kExitNothingRan : kExitPassed;
  };
}

}  // namespace fp8check
