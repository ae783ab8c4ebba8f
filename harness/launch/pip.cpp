#include "harness/launch/pip.h"

#include <fmt/format.h>

#include <cstdio>

#include "harness/launch/helper.h"
#include "harness/plan/machine.h"

namespace fp8check {
namespace {

constexpr double kLongestInstall = 1800;  // seconds

// Prints the folder last. It gets its name only when it is whole, so jobs may share the cache.
constexpr const char* kInstaller = R"(
import os, pathlib, subprocess, sys, sysconfig, tempfile
cache, pin, may_install = sys.argv[1:]
folder = pathlib.Path(cache, "packages", sysconfig.get_config_var("SOABI"), pin.replace("==", "-"))
if not folder.exists():
    if not may_install:
        sys.exit(1)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        target = os.path.join(scratch, "package")
        flags = "--quiet --no-deps --no-input --disable-pip-version-check --only-binary=:all:"
        if subprocess.call([sys.executable, "-m", "pip", "install", *flags.split(), "--target", target, pin]):
            sys.exit(1)
        try:
            os.rename(target, folder)
        except OSError:
            if not folder.exists():
                raise
print("\n" + str(folder.absolute()))
)";

Path cache_folder(const Environment& environment) {
  if (const auto stated = environment.get("FP8CHECK_CACHE")) return *stated;
  const Path home = environment.get("HOME").value_or(".");
  return Path(environment.get("XDG_CACHE_HOME").value_or(home / ".cache")) / "fp8check";
}

}  // namespace

Path pip_install(const std::string& pin, ForkServer& fork_server, const Environment& environment,
                 const LaunchOptions& launch) {
  const std::string cache = cache_folder(environment).string();
  const auto ask = [&](const char* may_install) {
    const std::string host = launch.hosts.empty() ? "localhost" : launch.hosts.front();
    const Strings command{environment.python(), "-c", kInstaller, cache, pin, may_install};
    return capture_output(fork_server, behind_prefix(launch.prefix, host, command), environment,
                          kLongestInstall);
  };
  Captured answer = ask("");
  if (!answer.succeeded) {
    fmt::print(stderr, "fp8check: installing {} in {}\n", pin, inert(cache));
    answer = ask("yes");
  }
  const std::string last_line = split(trim(answer.output), '\n').back();
  if (!answer.succeeded) {
    throw InstallFailed(fmt::format(
        "pip could not install {} ({}): install it in {} yourself, or let pip reach an index", pin,
        printable(last_line), environment.python()));
  }
  return last_line;
}

}  // namespace fp8check
