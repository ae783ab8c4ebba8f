#include "model/moe/moe.h"

namespace reference {

Moe::Moe(ModelState& state, Section& section)
    : rank_(state.rank),
      router_(state, section.next("router")),
      shared_(rank_.config.shared_ffn > 0
                  ? std::make_unique<Mlp>(state, section, rank_.config.shared_ffn, ".shared")
                  : nullptr),
      experts_(state, section),
      dispatcher_(make_dispatcher(rank_)) {}

Tensor Moe::own_share(const Tensor& rows) const {
  return rank_.config.sp ? rows : rows.chunk(rank_.tp.size())[rank_.tp.rank()];
}

Tensor Moe::whole(const char* label, const Tensor& share) const {
  return rank_.config.sp ? share : rank_.tp.start_gather(label, share).wait();
}

// With a wave for each expert, its tokens can travel while the expert before it computes.
std::vector<Wave> Moe::plan(const Tensor& choices, const Pass& pass) const {
  const Config& config = rank_.config;
  const bool one_by_one = rank_.overlap(Overlap::kEp) && !config.grouped_gemm &&
                          config.dispatcher == DispatcherKind::kAlltoall;
  return plan_waves(rank_, choices.cpu(), pass.batch, one_by_one ? 1 : config.own_experts());
}

// The shared expert runs while the tokens are on their way out.
Tensor Moe::forward(const Tensor& x, const Pass& pass) {
  const Tensor own = own_share(x);
  const Routing routing = router_.forward(own, pass);
  const Tensor choices = rank_.routing.start_gather("chosen experts", routing.choices).wait();
  const std::vector<Wave> waves = plan(choices, pass);
  std::vector<Pending> tokens;
  std::vector<Pending> probabilities;
  for (const Wave& wave : waves) {
    tokens.push_back(dispatcher_->send("tokens", own, wave));
    probabilities.push_back(dispatcher_->send("probabilities", routing.probabilities, wave));
  }
  const Tensor of_shared = shared_ ? shared_->forward(x, pass) : Tensor();
  std::vector<Pending> results(waves.size());
  for (size_t index = 0; index < waves.size(); ++index) {
    const Wave& wave = waves[index];
    const Experts::Inputs inputs{dispatcher_->pick(tokens[index].wait(), wave),
                                 dispatcher_->pick(probabilities[index].wait(), wave)};
    results[index] = dispatcher_->send_back("results", experts_.forward(inputs, wave, pass), wave);
  }
  pass.save(choices);
  Tensor y = whole("experts' results", dispatcher_->combine(results, waves));
  if (!shared_) return y;
  rank_.features.count("shared_expert");
  return dense::add(y, of_shared);
}

// Here it runs while the gradients are on their way back.
Tensor Moe::backward(const Tensor& dy, const Pass& pass) {
  const std::vector<Wave> waves = plan(pass.take(), pass);
  const Tensor own = own_share(dy);
  std::vector<Pending> arriving(waves.size());
  for (size_t index = waves.size(); index-- > 0;)
    arriving[index] = dispatcher_->send("results' gradient", own, waves[index]);
  std::vector<Pending> tokens(waves.size());
  std::vector<Pending> probabilities(waves.size());
  for (size_t index = waves.size(); index-- > 0;) {
    const Wave& wave = waves[index];
    const Experts::Inputs gradients =
        experts_.backward(dispatcher_->pick(arriving[index].wait(), wave), wave, pass);
    tokens[index] = dispatcher_->send_back("tokens' gradient", gradients.x, wave);
    probabilities[index] =
        dispatcher_->send_back("probabilities' gradient", gradients.probabilities, wave);
  }
  const Tensor of_shared = shared_ ? shared_->backward(dy, pass) : Tensor();
  const Tensor of_router = router_.backward(dispatcher_->combine(probabilities, waves), pass);
  const Tensor dx =
      whole("experts' input gradient", dense::add(dispatcher_->combine(tokens, waves), of_router));
  return shared_ ? dense::add(dx, of_shared) : dx;
}

}  // namespace reference
