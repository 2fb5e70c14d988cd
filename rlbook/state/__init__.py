"""What an agent has learned, wherever it keeps it, so that it can be saved and rolled back.

torch looks after parameters and buffers. But an agent may also keep a count, a table or a network
in a plain attribute, and this folder does for those what `state_dict` does for weights.

    values        the kinds of value that an attribute can hold, and what lies inside each
    outline       a short description of a value, which shows whether it has changed
    attributes    finds an agent's attributes, and says which of them hold state
    construction  notes their outlines when the agent is built, to tell settings from state later
    tensors       the weights and Adam's moments, which need none of this
    encoder       attributes to JSON and bytes, for `rl.save`
    decoder       and back, for `rl.load`, with the help of `classes` and `shared_arrays`
    backup        a copy in memory, which `rl.train` puts back if an update fails

An attribute goes by its path from the agent, as one would type it: "model.counts['left']".
"""
