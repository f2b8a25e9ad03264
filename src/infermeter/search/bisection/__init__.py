"""`infermeter bisect`: the search for the commit that made a case slower or larger."""
