// Package kube tests kubestore in one election with nodes that run client-go, and
// times the two side by side. The benchmark is here and not in bench, so that only
// one package pays for compiling client-go.
package kube
