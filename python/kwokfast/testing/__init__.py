"""The pytest plug-in. pytest loads `plugin` in every project, so that module imports little."""
