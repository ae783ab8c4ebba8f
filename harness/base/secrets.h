// Keeps credentials out of what is shown or stored. Verdicts are reached on unscrubbed output, so a
// value that is wrongly taken for a secret changes only what a person reads.
#pragma once

#include <map>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "harness/base/environment.h"
#include "harness/base/json.h"
#include "harness/base/text.h"

namespace fp8check {

// Whether the name of a variable, flag or key suggests a credential, as HF_TOKEN and --api-key do.
bool names_a_secret(std::string_view name);

enum class Medium {
  kText,    // for people to read: loses every secret
  kBinary,  // loses those that are too long to be there by chance
  kNames,   // ids, paths and data: lose only what cannot be an ordinary word or number
};

class Secrets {
 public:
  struct Span {
    size_t begin = 0;
    size_t end = 0;
    std::string_view label;  // "$NAME", or "***"
  };

  // Even with nothing learnt, passwords in addresses and tokens of well-known forms are found.
  Secrets() = default;
  explicit Secrets(const Environment& environment);

  void learn_variable(std::string_view name, std::string_view value);
  // From `--token X`, `--token=X`, `API_KEY=X` and addresses, also within one word.
  void learn_command(const Strings& words);
  // From every key and string, at any depth.
  void learn_json(const Json& value);
  // A variable whose value went into a secret is one too, whatever its name.
  void learn_sources(const Environment& environment);
  bool empty() const { return spellings_.empty(); }

  // In order, and apart from each other. None crosses the end of a line.
  std::vector<Span> find(std::string_view text, Medium medium = Medium::kText) const;
  std::string scrub(std::string_view text, Medium medium = Medium::kText) const;
  Json scrub_json(const Json& value, Medium medium = Medium::kText) const;

 private:
  struct Secret {
    std::string label;
    bool is_unmistakable = false;
    bool is_whole_word = false;  // it is short or a number, so it may be a part of anything
  };

  void add(std::string_view name, std::string_view value, bool sure);
  void learn_named(std::string_view name, std::string_view value);
  void learn_text(std::string_view text);

  std::map<std::string, Secret, std::less<>> spellings_;  // each value as it is, and escaped
};

// `text` less the credentials that it gives away itself, such as `API_KEY: X`.
std::string without_own_secrets(std::string_view text);
// An object less only what is surely a credential, whatever the environment: a golden goes by it.
Json without_credentials(const Json& config);

// Scrubs text that comes in pieces, wherever those are cut.
class StreamScrubber {
 public:
  explicit StreamScrubber(const Secrets& secrets, Medium medium = Medium::kText)
      : secrets_(secrets), medium_(medium) {}

  // What is safe to pass on by now. An unfinished line is held back.
  std::string feed(std::string_view piece);
  std::string finish();

 private:
  const Secrets& secrets_;
  Medium medium_;
  std::string held_;
};

// While it lives, all that is written to `stream` is scrubbed as names are.
class ScrubbedStream : private std::streambuf {
 public:
  ScrubbedStream(std::ostream& stream, const Secrets& secrets);
  ~ScrubbedStream() override;
  ScrubbedStream(const ScrubbedStream&) = delete;
  ScrubbedStream& operator=(const ScrubbedStream&) = delete;

 private:
  std::streamsize xsputn(const char* text, std::streamsize count) override;
  int_type overflow(int_type byte) override;
  int sync() override;
  bool pass_on(const std::string& text);

  std::ostream& stream_;
  std::streambuf* target_;
  StreamScrubber scrubber_;
};

}  // namespace fp8check
