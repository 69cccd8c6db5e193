from toys import torch

from underwater_depth_restore.networks.light_decoder import displace_cells


def test_offsets_away_from_a_blurred_edge_sharpen_it():
    maps = torch.tensor([0, 0, 0.3, 0.7, 1, 1]).expand(1, 1, 2, 6)
    offsets = torch.zeros(1, 2, 2, 6)
    torch.testing.assert_close(displace_cells(maps, offsets), maps)
    offsets[:, 0, :, 2:4] = torch.tensor([-1, 1])
    expected = torch.tensor([0.0, 0, 0, 1, 1, 1]).expand(1, 1, 2, 6)
    torch.testing.assert_close(displace_cells(maps, offsets), expected)
    torch.testing.assert_close(displace_cells(maps.mT, offsets.flip(1).mT), expected.mT)
