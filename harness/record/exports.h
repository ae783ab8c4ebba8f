// Metrics from the files that experiment trackers and trainers export.
#pragma once

#include "harness/record/log_lines.h"

namespace fp8check {

// Whether the first line names columns, one of which is the step.
bool is_metric_table(std::string_view text);
// CSV from Weights & Biases, TensorBoard, MLflow, Lightning or a spreadsheet. Rows that start
// before the byte `from` are left out.
void read_metric_table(std::string_view text, size_t from, const Path& path, MetricLog& log);

// The trainer_state.json of Transformers.
bool is_trainer_state(const Json& json);
void read_trainer_state(const Json& json, const Path& path, MetricLog& log);

}  // namespace fp8check
