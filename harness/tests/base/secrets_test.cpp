#include "harness/base/secrets.h"

#include <gmock/gmock.h>

#include <sstream>

namespace fp8check {

TEST(Secrets, AreKnownByTheirNames) {
  for (const char* name : {"HF_TOKEN", "WANDB_API_KEY", "GITHUB_PAT", "DB_PASS", "SSHPASS",
                           "MYSQL_PWD", "--api-key", "logger.apiKey", "AWS_SECRET_ACCESS_KEY"}) {
    EXPECT_TRUE(names_a_secret(name)) << name;
  }
  for (const char* name : {"PATH", "PWD", "OLDPWD", "TOKENIZERS_PARALLELISM", "--eos-token",
                           "--calculate-per-token-loss", "MAX_TOKENS", "PROXY_BYPASS"}) {
    EXPECT_FALSE(names_a_secret(name)) << name;
  }
}

TEST(Secrets, MayStartWithASlashButAreNoFile) {
  const Secrets secrets({.variables = {{"AWS_SECRET_ACCESS_KEY", "/madeUp/0123+456789"},
                                       {"GOOGLE_CREDENTIALS", "/proc/self"},
                                       {"TOKEN_DIR", "/proc/not-there-yet"}}});
  EXPECT_EQ(secrets.scrub("/madeUp/0123+456789 /proc/self /proc/not-there-yet"),
            "$AWS_SECRET_ACCESS_KEY /proc/self /proc/not-there-yet");
}

TEST(Secrets, AreFoundHoweverTheyWereEscaped) {
  const Secrets secrets({.variables = {{"DB_PASS", "m\"a/d e\\üp'1"}}});
  for (const char* text : {R"(m\"a/d e\\üp'1)", R"(m\"a\/d e\\\u00fcp'1)", R"(m\\\"a/d e\\\\üp'1)",
                           R"(m"a/d e\\üp\'1)", "m%22a%2Fd%20e%5C%C3%BCp%271",
                           "m%22a%2fd+e%5c%c3%bcp%271", R"(m"a/d e\üp'\''1)"}) {
    EXPECT_EQ(secrets.scrub(text), "$DB_PASS") << text;
  }
}

TEST(Secrets, OfSeveralLinesGoLineByLine) {
  const Secrets secrets(
      {.variables = {{"SSH_KEY", "-----BEGIN-----\nmadeup0123456789\nmadeup9876543210\n"}}});
  EXPECT_EQ(secrets.scrub("0: madeup0123456789\n0: madeup9876543210\n"),
            "0: $SSH_KEY\n0: $SSH_KEY\n");
}

TEST(Secrets, AreLearntFromCommandsAndAddresses) {
  Secrets secrets({.variables = {{"PIP_INDEX_URL", "https://me:made%40up1@index.invalid/simple"}}});
  secrets.learn_command(
      {"train", "--token", "madeup-two", "--api-key=madeup-three", "+db.password=my own four",
       "docker run -e HF_TOKEN=madeup-five --pat 'madeup six'", "--use-auth-token", "--steps"});
  EXPECT_EQ(
      secrets.scrub("made@up1 madeup-two madeup-three my own four madeup-five madeup six --steps"),
      "*** $token $api_key $+db.password $HF_TOKEN $pat --steps");
}

TEST(Secrets, OfAWellKnownFormNeedNotBeLearnt) {
  const Secrets none;
  EXPECT_EQ(
      none.scrub(
          "s3://me:made/up@store.invalid/a hf_madeupMADEUPmadeupMADEUP Bearer madeup0123456789"),
      "s3://me:***@store.invalid/a *** Bearer ***");
  const std::string harmless =
      "http://host.invalid:80/a@b ssh://git@host.invalid hf_llama3_8b_instruct Basic configuration";
  EXPECT_EQ(none.scrub(harmless), harmless);
}

TEST(Secrets, LeaveNumbersAndNamesAlone) {
  const Secrets secrets({.variables = {{"DB_PASSWORD", "123456"},
                                       {"SORT_KEY", "grad_norm"},
                                       {"PAD_TOKEN", "50256"},
                                       {"USE_TOKEN", "true"}}});
  EXPECT_EQ(secrets.scrub("pin 123456. loss 0.123456 123456.5 91234567 50256 true"),
            "pin $DB_PASSWORD. loss 0.123456 123456.5 91234567 50256 true");
  EXPECT_EQ(secrets.scrub("grad_norm 123456", Medium::kNames), "grad_norm 123456");
}

TEST(Secrets, ThatWereClippedGoToo) {
  const Secrets secrets({.variables = {{"A_TOKEN", "madeup0123456789"}}});
  EXPECT_EQ(secrets.scrub("no: madeup0123... madeup01 is another"),
            "no: $A_TOKEN... madeup01 is another");
}

TEST(Secrets, GoWhereverAStreamIsCut) {
  const Secrets secrets({.variables = {{"A_TOKEN", "madeup0123456789"}}});
  const std::string part = "madeup0123456789 ftp://me:madeup@host.invalid ";
  // The filler moves the secrets across the place where a very long line is cut.
  for (size_t filler = 49100; filler < 49160; ++filler) {
    const std::string text =
        std::string(filler, '.') + part + std::string(65537 - filler - part.size(), '.');
    StreamScrubber stream(secrets);
    std::string clean = stream.feed(text.substr(0, filler + 5));
    clean += stream.feed(text.substr(filler + 5));
    EXPECT_FALSE(clean.empty());
    EXPECT_TRUE(clean + stream.finish() == secrets.scrub(text)) << filler;
  }
}

TEST(Secrets, NeverReachTheTerminalOrAQuotedLine) {
  const Secrets secrets({.variables = {{"A_TOKEN", "madeup0123456789"}}});
  std::ostringstream terminal;
  {
    const ScrubbedStream scrubbed(terminal, secrets);
    terminal << "madeup0123" << '4' << "56789\nlast";
  }
  EXPECT_EQ(terminal.str(), "$A_TOKEN\nlast");
  EXPECT_EQ(without_own_secrets("env: {HF_TOKEN: madeup0123456789, pass: backward}"),
            "env: {HF_TOKEN: $HF_TOKEN, pass: backward}");
}

}  // namespace fp8check
