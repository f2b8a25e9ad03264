"""How a call is recognised and reported that uses up its state, so that its later calls skip the work."""

#: A first call must be this many times as slow as the later ones, before those are suspected of doing nothing.
STOPPED_WORK_SPEEDUP = 10.0
#: How the error of such a call begins.
USES_UP_STATE = "The call uses up its state"
