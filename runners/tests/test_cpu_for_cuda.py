"""What a trainer that insists on CUDA finds on the CPU."""

PROBE = {"cpu_for_cuda": True}


def test_devices_stay_on_the_cpu_in_backward_and_by_index(ranks):
    ranks(
        """
        from torch.utils.checkpoint import checkpoint

        def layer(x):
            return x * torch.ones(4, device="cuda").to(0) * torch.ones(4, device=0)

        x = torch.ones(4, device=torch.device("cuda", torch.cuda.current_device()))
        x.requires_grad_()
        for is_reentrant in (True, False):
            checkpoint(layer, x, use_reentrant=is_reentrant).sum().backward()
        assert x.grad.tolist() == [2] * 4
        """,
        probe=PROBE,
        numerics="native",
    )


def test_a_coalesced_gather_keeps_each_tensors_type(ranks):
    ranks(
        """
        def share(rank):
            return torch.full([3], 200 + rank).byte(), torch.full([2], 0.3 - rank).bfloat16()

        wholes = [part.new_zeros(2 * len(part)) for part in share(RANK)]
        with dist._coalescing_manager():
            for whole, part in zip(wholes, share(RANK)):
                dist.all_gather_into_tensor(whole, part)
        for whole, *parts in zip(wholes, share(0), share(1)):
            assert torch.equal(whole, torch.cat(parts))
        dist.barrier()
        """,
        world=2,
        probe=PROBE,
        numerics="native",
    )


def test_parts_of_different_sizes_are_gathered_and_scattered(ranks):
    ranks(
        """
        whole = torch.empty(3, 2)
        dist.all_gather(list(whole.split([1, 2])), torch.full([RANK + 1, 2], RANK + 5.0))
        assert whole[:, 0].tolist() == [5, 6, 6]
        part = torch.empty(RANK + 1, 2)
        dist.reduce_scatter(part, list(whole.split([1, 2])))
        assert part[:, 0].tolist() == [[10], [12, 12]][RANK]
        dist.barrier()
        """,
        world=2,
        probe=PROBE,
        numerics="native",
    )


def test_a_cuda_graph_is_unsupported(ranks):
    record = ranks("torch.cuda.CUDAGraph()", probe=PROBE, numerics="native", status=1)
    assert "UnsupportedError: CUDA graphs need a GPU" in str(record.logs)
