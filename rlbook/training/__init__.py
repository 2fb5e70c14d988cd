"""What is done to an agent: training, evaluating, fitting to data, recording and saving."""
