import torch


class Loss(torch.nn.Sequential):
    def forward(self, batch):
        return super().forward(batch).square().mean()


model = Loss(*(torch.nn.Linear(8, 8) for _ in range(3)))
batches = torch.randn(2, 4, 8)
