typedef int ucxlab_probe;
