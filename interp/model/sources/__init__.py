"""Where weights come from: the hub, a folder, an adapter, or a model in memory."""
