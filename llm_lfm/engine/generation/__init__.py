"""Run requests on a loaded model: scheduling, prefill, the generation loop, scoring and caches."""
