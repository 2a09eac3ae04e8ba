Profile = profile = None
