#include "runtime/scheduler/report/plan_drawing.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <map>

#include "messages/text.hpp"
#include "runtime/plan/schedule_timing.hpp"
#include "runtime/scheduler/memory.hpp"

namespace troupe::report {
namespace {

using Row = std::vector<std::string>;

std::string percent(double share) {
  return concat(std::fixed, std::setprecision(1), 100 * share, '%');
}

std::string right_aligned(const std::vector<Row>& rows) {
  std::vector<int> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], static_cast<int>(row[column].size()));
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      text += concat(column > 0 ? "  " : "", std::setw(widths[column]), row[column]);
    }
    text += '\n';
  }
  return text;
}

std::string stage_table(const WorkerPlan& plan, const job::Facts& facts,
                        const plan::ScheduleTiming& timing) {
  std::vector<std::string> names;
  double all_seconds = 0;
  for (const job::LayerFacts& layer : facts.layers) {
    names.push_back(layer.name);
    all_seconds += layer.seconds;
  }
  std::vector<Row> rows = {{"stage", "rank", "layers", "parameters", "in flight", "idle"}};
  if (all_seconds > 0) rows.front().emplace_back("measured work");
  for (int stage = 0; stage < plan.mesh.stages; ++stage) {
    std::map<std::string, std::int64_t> sizes;  // a weight that is tied within a stage counts once
    double seconds = 0;
    for (const Chunk& chunk : plan.net_map) {
      for (int offset = 0; chunk.stage == stage && offset < chunk.layers; ++offset) {
        const job::LayerFacts& layer = facts.layers[chunk.first_layer + offset];
        sizes.insert(layer.parameters.begin(), layer.parameters.end());
        seconds += layer.seconds;
      }
    }
    std::int64_t parameters = 0;
    for (const auto& entry : sizes) parameters += entry.second;
    rows.push_back({concat(stage), concat(plan.net_map[stage].rank),
                    layers_of(stage, plan.net_map, names), concat(parameters),
                    concat(timing.stages[stage].most_in_flight),
                    percent(timing.idle_share(stage))});
    if (all_seconds > 0) rows.back().push_back(percent(seconds / all_seconds));
  }
  if (plan.mesh.stages == 1) return right_aligned(rows);
  std::vector<int> counts(plan.net_map.size());
  std::ranges::transform(plan.net_map, counts.begin(), &Chunk::layers);
  return concat(right_aligned(rows), "cluster.net_map = [", join(counts), ']',
                all_seconds > 0 ? "  # measured anew at each start, unless the job gives it" : "",
                '\n');
}

std::string memory_table(const job::Job& job, const WorkerPlan& plan, const job::Facts& facts,
                         const plan::ScheduleTiming& timing) {
  if (job.train.uses_tables() || facts.process_bytes == 0) return "";
  std::vector<Row> rows = {{"stage", "weights", "gradients", "optimizer", "parity", "in flight",
                            "activations", "saving", "process", "in all"}};
  for (int stage = 0; stage < plan.mesh.stages; ++stage) {
    const scheduler::MemoryUse use =
        scheduler::memory_use(job, facts, plan, stage, timing.stages[stage].most_in_flight);
    const auto process = static_cast<double>(facts.process_bytes);
    Row& row = rows.emplace_back(Row{concat(stage)});
    for (const double bytes : {use.weights, use.gradients, use.optimizer, use.parity, use.in_flight,
                               use.activations, use.saving, process, use.peak() + process})
      row.push_back(concat(std::llround(bytes / (1 << 20))));
  }
  return concat("\nMemory of each worker, in MiB",
                facts.script ? ", less the script's activations" : "", ":\n", right_aligned(rows));
}

/// One unit of a stage's time.
struct Cell {
  std::string text = ".";
  int background = 0;  ///< an ANSI colour; 0 for none
};

std::vector<Cell> cells_of(const plan::Pipeline& pipeline, const Instructions& list,
                           const plan::ScheduleTiming::Stage& stage, std::int64_t length) {
  constexpr std::array letters = {'F', 'B', 'B', 'W'};
  constexpr std::array backgrounds = {46, 42, 42, 43};
  std::vector<Cell> cells(length);
  for (std::size_t index = 0; index < list.size(); ++index) {
    const auto kind = static_cast<std::size_t>(list[index].kind);
    Cell cell{concat(letters[kind], list[index].micro_batch), backgrounds[kind]};
    if (pipeline.chunks_per_stage() > 1) {
      cell.text += static_cast<char>('a' + list[index].chunk / pipeline.stages % 26);
    }
    for (std::int64_t time = stage.times[index].begin; time < stage.times[index].end; ++time) {
      cells[time] = cell;
      cell.text = "-";
    }
  }
  return cells;
}

std::string timeline(const std::vector<std::vector<Cell>>& stages, const Canvas& canvas) {
  constexpr std::size_t most_bands = 12;
  int width = 0;
  for (const auto& cells : stages) {
    for (const Cell& cell : cells) width = std::max(width, static_cast<int>(cell.text.size()));
  }
  const auto label_width = static_cast<int>(concat(stages.size() - 1).size());
  const std::size_t per_band = std::max(1, (canvas.columns - label_width - 8) / (width + 1));
  const std::size_t length = stages.front().size();
  const std::size_t shown = std::min(length, most_bands * per_band);

  std::string text;
  for (std::size_t start = 0; start < shown; start += per_band) {
    for (std::size_t stage = 0; stage < stages.size(); ++stage) {
      text += concat(stage == 0 ? "\n" : "", "stage ", std::setw(label_width), stage, ' ');
      for (std::size_t time = start; time < std::min(start + per_band, length); ++time) {
        const Cell& cell = stages[stage][time];
        const char fill = cell.text.size() == 1 ? cell.text[0] : ' ';
        const std::string padded =
            concat(std::left, std::setfill(fill), std::setw(width), cell.text);
        text += canvas.colour && cell.background != 0
                    ? concat(" \x1b[30;", cell.background, 'm', padded, "\x1b[0m")
                    : ' ' + padded;
      }
      text += '\n';
    }
  }
  if (shown < length) text += concat("\nand so on, for ", length - shown, " more units of time\n");
  return text;
}

}  // namespace

std::string draw_plan(const job::Job& job, const WorkerPlan& plan, const job::Facts& facts,
                      const Canvas& canvas) {
  const plan::Pipeline pipeline = plan::pipeline_of(plan);
  const plan::Span share =
      plan::training_deal(plan, facts.train_samples, job.train.batch).share_at({});
  const std::vector<Instructions> lists =
      plan::all_stages(plan::training_schedule, pipeline, share);
  const plan::ScheduleTiming timing = plan::time_schedule(pipeline, lists);
  std::vector<std::vector<Cell>> cells(pipeline.stages);
  for (int stage = 0; stage < pipeline.stages; ++stage) {
    cells[stage] = cells_of(pipeline, lists[stage], timing.stages[stage], timing.length);
  }

  const bool splits = plan.schedule == Schedule::zero_bubble;
  return concat(schedule_names[static_cast<std::size_t>(plan.schedule)], ": ",
                counted(plan.mesh.replicas, "replica"), " of ", counted(pipeline.stages, "stage"),
                ", each with ", share.size(), share.size() == 1 ? " micro-batch" : " micro-batches",
                " of ", counted(plan.micro_batch, "sample"), "\n\n",
                stage_table(plan, facts, timing), timeline(cells, canvas),
                "\nF forward, B backward", splits ? " to the inputs, W to the weights" : "",
                ", . idle; then the micro-batch",
                pipeline.chunks_per_stage() > 1 ? " and the stage's chunk" : "",
                ".\nThe drawing and the idle shares take all chunks to be equally fast.\n",
                memory_table(job, plan, facts, timing));
}

std::string layers_of(int stage, const std::vector<Chunk>& net_map,
                      const std::vector<std::string>& names) {
  std::vector<std::string> runs;
  for (const Chunk& chunk : net_map) {
    if (chunk.stage != stage) continue;
    runs.push_back(names[chunk.first_layer]);
    if (chunk.layers > 1) runs.back() += " to " + names[chunk.first_layer + chunk.layers - 1];
    runs.back() += concat(" (", counted(chunk.layers, "layer"), ')');
  }
  return printable(join(runs));
}

}  // namespace troupe::report
