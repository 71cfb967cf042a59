"""The forward-backward agents over cells, where `B` is fixed and `F` is a distribution."""
