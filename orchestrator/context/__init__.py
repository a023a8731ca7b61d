"""What the model sees, purely: the gauge, trimming, compaction and cleaning."""
