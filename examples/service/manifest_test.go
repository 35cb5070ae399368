package main

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/tenure/tenure/internal/testenv"
)

// checkManifest applies kubernetes.yaml to a namespace that has role.yaml. No kubelet
// runs its pods, so the program is given their arguments by hand.
func checkManifest(t *testing.T, ns *testenv.Namespace) {
	manifest, err := os.ReadFile("kubernetes.yaml")
	testenv.Must(t, err)
	ns.Apply(string(manifest))

	var deployment struct {
		Spec struct {
			Template struct {
				Spec struct {
					ServiceAccountName string
					Containers         []struct{ Args []string }
				}
			}
		}
	}
	ns.Server.Call(t, http.MethodGet, "/apis/apps/v1/namespaces/"+ns.Name+"/deployments/billing", "", &deployment)
	pod := deployment.Spec.Template.Spec
	ns.Server.Call(t, http.MethodGet, "/api/v1/namespaces/"+ns.Name+"/serviceaccounts/"+pod.ServiceAccountName, "", nil)
	if pod.ServiceAccountName == "" {
		t.Error("the pod does not use the Role's account")
	}

	// An unknown flag would stop the program before it reaches -help.
	help := testenv.StartMain(t, append(pod.Containers[0].Args, "-help")...)
	if help.Wait() != nil || !strings.Contains(help.Output(), "-store") {
		t.Error("the program does not take the pod's arguments")
	}
}
