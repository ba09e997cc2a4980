// Package harness gives tests real Linux hosts, each with systemd, containerd and a kubelet. It needs root.
//
//	lab := harness.New(t)
//	hosts := lab.Hosts([]string{"cp1", "w1"})
//	cp, worker := hosts[0], hosts[1]
//	cp.WriteFile("/root/cluster.yaml", cp.ClusterConfig()+harness.ComponentConfigs)
//	cp.Run("slipway", "init", "--config", "/root/cluster.yaml")
//	worker.Shell(cp.Run("slipway", "token", "create", "--print-join-command"))
//	lab.PodNetwork(cp)
//	lab.WaitReady(cp, worker)
//	lab.CheckPodTraffic(cp, cp, worker)
//
// A test that needs a cluster, and does not test how it is built, can start from a copy: see Stored.
//
// A method that returns no error fails the test instead, so call it from the test's own goroutine.
// For work in parallel, Start several processes and then Wait for each.
package harness
