"""Collectives that go through host copies, as they do where ranks share a GPU over Gloo."""

SCRIPT = """
import sys
from fp8check.probe import gloo
gloo.replace_nccl()
gloo.stage_through_host()
group = dist.new_group(backend="nccl")
own, other = torch.arange(4.0) + 10 * RANK, torch.arange(4.0) + 10 * (1 - RANK)
both, total = torch.cat([torch.arange(4.0), torch.arange(4.0) + 10]), own + other

summed = own.clone()
work = dist.all_reduce(summed, group=group, async_op=True)
dist.barrier()
assert summed.equal(own), "a missing wait must show"
work.wait()
work.wait()
assert summed.equal(total) and summed._version == 0

buffer, share = torch.zeros(8), torch.zeros(2)
buffer.view(2, 4)[RANK] = own
with dist._coalescing_manager(group, torch.device("cpu"), async_ops=True) as works:
    dist.all_gather_into_tensor(buffer, buffer.view(2, 4)[RANK], group, async_op=True)
works.wait()
assert buffer.equal(both)
dist.reduce_scatter_tensor(share, own, group=group)
assert share.equal(total.view(2, 2)[RANK])
dist.reduce_scatter_tensor(share, own, dist._make_nccl_premul_sum(0.5), group)
assert share.equal(total.view(2, 2)[RANK] / 2)
dist.all_reduce(summed, op=dist._make_nccl_premul_sum(0.25), group=group)
assert summed.equal(total / 2)

got = torch.zeros(4)
transfers = [dist.P2POp(dist.isend, own, 1 - RANK), dist.P2POp(dist.irecv, got, 1 - RANK)]
for work in dist.batch_isend_irecv(transfers):
    work.wait()
assert got.equal(other)
dist.all_to_all_single(got, own, group=group)
assert got.equal(both.view(2, 2, 2)[:, RANK].flatten())

parts = [torch.zeros(1), torch.zeros(2)]
dist.all_gather(parts, own[: 1 + RANK], group)
assert torch.cat(parts).tolist() == [0, 10, 11]
print("all arrived", file=sys.stderr, flush=True)
"""


def test_results_arrive_when_they_are_awaited(ranks):
    assert str(ranks(SCRIPT, world=2, probe=None).logs).count("all arrived") == 2


ON_THE_CPU = """
import sys
from fp8check.adapters.pytorch import cpu
from fp8check.probe import gloo
gloo.replace_nccl()
cpu.install()
values = torch.full((1 << 16,), 7.0 * (RANK == 0))
if RANK == 0:
    work = dist.isend(values, 1)
    values.data = torch.empty(1)  # as Megatron frees a stage's output
    litter = [torch.zeros(1 << 16) for _ in range(8)]
    dist.barrier()
    work.wait()
else:
    dist.barrier()
    dist.recv(values, 0)
    assert values.eq(7).all()

gathered = torch.zeros(4, requires_grad=True).clone()
dist.all_gather_into_tensor(gathered, torch.full((2,), float(RANK)))
assert gathered.tolist() == [0, 0, 1, 1]
print("as under NCCL", file=sys.stderr, flush=True)
"""


def test_a_freed_tensor_is_still_sent_and_autograd_sees_no_gather(ranks):
    assert str(ranks(ON_THE_CPU, world=2, probe=None).logs).count("as under NCCL") == 2
