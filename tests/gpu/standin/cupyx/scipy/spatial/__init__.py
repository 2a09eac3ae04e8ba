from cupyx.scipy.spatial import distance
