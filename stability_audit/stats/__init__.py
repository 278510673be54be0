"""Statistics: arrays in, tables out. No models, files or plots."""
