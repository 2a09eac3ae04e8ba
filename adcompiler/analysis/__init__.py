"""Facts about typed IR: types, activity and aliases."""
