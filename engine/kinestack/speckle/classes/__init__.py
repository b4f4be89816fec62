"""The main job: activity maps of the slow, middle and fast classes of principal components."""
