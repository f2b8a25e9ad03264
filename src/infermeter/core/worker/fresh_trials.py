"""The numbering of the trials on fresh inputs. The higher a trial's number, the further its inputs stray."""

#: Trials up to this one keep all the structure of the inputs.
LAST_GENTLE_TRIAL = 2
#: Trials up to this one still keep the order of sorted values. Later ones keep nothing.
LAST_MODERATE_TRIAL = 4
LAST_TRIAL = 6
#: Numbers that must keep their order shrink by this share with each trial.
SHRINK_PER_TRIAL = 0.15
