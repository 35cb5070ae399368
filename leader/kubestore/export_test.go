package kubestore

// InClusterAt is InCluster with the service account's files in dir.
func InClusterAt(dir string, opts ...Option) (*Store, error) { return inCluster(dir, opts) }
