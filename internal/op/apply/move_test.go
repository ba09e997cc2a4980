package apply

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/internal/node/address"
	"slipway/internal/render"
)

func TestOnlyAFleetMovesOneOfSeveralControlPlanes(t *testing.T) {
	moved := changeCase{file: initDocument + "localAPIEndpoint: {advertiseAddress: 192.0.2.77}\n", others: []corev1.Node{otherNode("cp2", true)}}
	c, v := moved.resolved(t)
	refused := c.refuseMove(t.Context(), v)
	if len(refused) != 1 || !strings.Contains(refused[0].Remedy, "reset none") {
		t.Errorf("without a fleet: %v", refused)
	}
	c.Move = &address.Move{}
	if c.refuseMove(t.Context(), v) == nil {
		t.Error("it moves although the fleet has not seen the other members")
	}
	c.Move.Members = []render.EtcdMember{{Name: "cp1"}, {Name: "cp2"}}
	if refused := c.refuseMove(t.Context(), v); refused != nil {
		t.Errorf("in a fleet: %v", refused)
	}
}

func TestAMoveKeepsTheOldEndpointInTheCertificateAndTheRangesAsTheyAre(t *testing.T) {
	c, _ := changeCase{
		stored: "controlPlaneEndpoint: 192.0.2.100:6443\napiServer: {certSANs: [old.example]}\n",
		file:   clusterDocument + "controlPlaneEndpoint: 198.51.100.100:6443\napiServer: {certSANs: [new.example]}\nnetworking: {serviceSubnet: 10.96.0.0/13}\n",
	}.resolved(t)
	c.Move = &address.Move{}
	c.keepToTheMove()
	kept := c.file.Cluster
	if want := []string{"old.example", "new.example", "192.0.2.100"}; !slices.Equal(kept.APIServer.CertSANs, want) {
		t.Errorf("the names are %v, want %v", kept.APIServer.CertSANs, want)
	}
	if kept.ControlPlaneEndpoint != "198.51.100.100:6443" || kept.Networking != c.stored.Cluster.Networking {
		t.Errorf("the endpoint is %s, and the ranges are %+v", kept.ControlPlaneEndpoint, kept.Networking)
	}
}
