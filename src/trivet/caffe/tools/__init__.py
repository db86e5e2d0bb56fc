"""What the commands under `trivet caffe` do."""
