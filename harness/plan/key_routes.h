// How each key of a case gets to its trainer.
#pragma once

#include <map>
#include <string>

#include "harness/base/environment.h"
#include "harness/plan/device_choice.h"

namespace fp8check {

enum class Route {
  kNone,        // it needs none: the harness, the probe or the manifest is its reader
  kLaunch,      // arguments, variables, folder, packages or phases change with it
  kWorldSize,   // only the number of ranks does
  kConfigFile,  // only FP8CHECK_CONFIG has it
};

class KeyRoutes {
 public:
  explicit KeyRoutes(const Environment& environment) : environment_(environment) {}

  // InputError for an axis that can be seen to reach no trainer.
  Route route(const Case& subject, const DeviceChoice& choice, const std::string& key);
  // The keys that the case asks for, and that reach the trainer only if it opens FP8CHECK_CONFIG.
  // None where the manifest says that it does.
  Strings keys_in_config_file(const Case& subject, const DeviceChoice& choice);
  // The keys in which the trainer can tell `other` from `subject`.
  Strings differences(const Case& subject, const Config& other, const DeviceChoice& choice);

 private:
  struct Launch {
    Strings arguments;  // of all phases
    Path cwd;
    bool is_probed = false;
    bool starts_own_ranks = false;
    // Equal for launches that differ at most in their ranks and their config file.
    Json whole = Json::array();

    // The text of the small files that its arguments name.
    std::string scripts() const;
  };

  Launch launch_of(const Case& subject, const Config& config, const DeviceChoice& choice) const;
  Route find_route(const Case& subject, const DeviceChoice& choice, const std::string& key) const;
  bool is_passed(const Case& subject, const DeviceChoice& choice, const std::string& key) const;
  bool is_told_by_world_size(const Case& subject, const DeviceChoice& choice,
                             const std::string& key) const;
  void refuse_if_unread(const Case& subject, const DeviceChoice& choice,
                        const std::string& key) const;

  const Environment& environment_;
  std::map<std::pair<const CaseFile*, std::string>, Route> routes_;
};

// Where the case's file sets `key`; the case's own place if only its id does.
Location place_of_key(const Case& subject, const std::string& key);

}  // namespace fp8check
