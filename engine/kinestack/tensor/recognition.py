Recognition=recognize=None
