//go:build campaign && linux

package campaign

import (
	"slices"
	"strings"
	"testing"
)

// operation is one job of an operator's. It makes its random choices first, and then arms the fault.
type operation struct {
	name     string
	possible func(*fleet) bool
	run      func(*campaign)
	// reboots is set if hosts lose what they hold in memory, as a small disk is.
	reboots bool
}

func operations() []operation {
	always := func(*fleet) bool { return true }
	noTrial := func(f *fleet) bool { return !f.onTrial }
	hasNextMinor := func(f *fleet) bool { return f.minor+1 < len(versions) }
	workers := func(count int) func(*fleet) bool {
		return func(f *fleet) bool { return noTrial(f) && len(f.running(worker)) == count }
	}
	return []operation{
		{name: "apply", possible: always, run: (*campaign).changeSetting},
		{name: convertOperation, possible: func(f *fleet) bool { return f.unconverted }, run: (*campaign).convert},
		{name: "chart", possible: always, run: (*campaign).upgradeChart},
		{name: "proxy-mode", possible: func(f *fleet) bool { return f.adopted == "" }, run: (*campaign).changeProxyMode},
		{name: "add", possible: workers(1), run: (*campaign).addWorker},
		{name: "remove", possible: workers(2), run: (*campaign).removeWorker},
		{name: "replace", possible: noTrial, run: (*campaign).replaceControlPlane},
		{name: "move-host", possible: always, run: (*campaign).moveHost},
		{name: "move-all", possible: always, run: (*campaign).comeUpElsewhere, reboots: true},
		{name: "move-etcd", possible: noTrial, run: (*campaign).moveEtcd},
		{name: "replace-etcd", possible: func(f *fleet) bool { return noTrial(f) && f.hasEtcdHosts() }, run: (*campaign).replaceEtcdHost},
		{name: "upgrade", possible: func(f *fleet) bool { return noTrial(f) && hasNextMinor(f) }, run: (*campaign).upgrade},
		{name: "trial", possible: func(f *fleet) bool { return noTrial(f) && hasNextMinor(f) }, run: (*campaign).beginTrial},
		{name: "end-trial", possible: func(f *fleet) bool { return f.onTrial }, run: (*campaign).endTrial},
		{name: "service-range", possible: (*fleet).hasServiceCIDRs, run: (*campaign).changeServiceRanges},
		{name: "pod-range", possible: func(f *fleet) bool { return f.adopted == "" }, run: (*campaign).changePodRange},
		{name: "ipv6", possible: (*fleet).hasServiceCIDRs, run: (*campaign).changeFamilies},
		{name: "rotate", possible: noTrial, run: (*campaign).rotate},
		{name: "reboot", possible: always, run: (*campaign).reboot, reboots: true},
		{name: "power-test", possible: always, run: (*campaign).testPower, reboots: true},
		{name: "destroy", possible: noTrial, run: (*campaign).destroy, reboots: true},
		{name: "defragment", possible: always, run: (*campaign).defragment},
		{name: "verify", possible: always, run: (*campaign).verify},
		{name: "backup", possible: always, run: (*campaign).backUp},
		{name: "restore", possible: noTrial, run: (*campaign).restore},
		{name: "recover", possible: noTrial, run: (*campaign).recoverQuorum},
	}
}

func parseOperations(t *testing.T, list string) []operation {
	known := map[string]operation{}
	var knownNames []string
	for _, o := range operations() {
		known[o.name] = o
		knownNames = append(knownNames, o.name)
	}
	var script []operation
	for _, name := range commaSeparated(list) {
		if !slices.Contains(knownNames, name) {
			t.Fatalf("%q is none of the operations: %s", name, strings.Join(knownNames, ", "))
		}
		script = append(script, known[name])
	}
	return script
}

func (c *campaign) apply() {
	c.insist(onFleet("apply", "--yes", "--output=json"))
}

func (c *campaign) changeSetting() {
	switch pick(c.random, "server", "kubelet", "secrets") {
	case "server":
		c.story.tell("change a flag of the API servers")
		c.fleet.eventHours++
		c.arm(10)
	case "kubelet":
		c.story.tell("change a flag of the workers' kubelets")
		c.fleet.maxPods++
		c.fleet.reserved += c.random.IntN(2) // only a new reservation drains the nodes
		c.arm(8, c.fleet.running(worker)...)
	case "secrets":
		c.story.tell("change the Secret and the registry's password")
		c.fleet.changeSecrets()
		c.arm(8)
	}
	c.apply()
}

func (c *campaign) upgradeChart() {
	c.fleet.edition++
	c.story.tell("upgrade the chart to edition %d", c.fleet.edition)
	c.arm(8, c.fleet.running(controlPlane)...)
	c.apply()
}

func (c *campaign) addWorker() {
	added := c.addHosts(worker, 1)
	c.arm(22, added...)
	c.apply()
}

func (c *campaign) removeWorker() {
	leaving := pick(c.random, c.fleet.running(worker)...)
	c.story.tell("mark %s absent", leaving.Name)
	leaving.absent = true
	c.arm(8, leaving)
	c.apply()
}

func (c *campaign) replaceControlPlane() { c.replace(controlPlane) }

func (c *campaign) replace(r role) {
	leaving := pick(c.random, c.fleet.running(r)...)
	if pick(c.random, "dead", "alive") == "dead" {
		c.switchOff(leaving)
	}
	c.story.tell("mark %s absent", leaving.Name)
	leaving.absent = true
	added := c.addHosts(r, 1)
	c.arm(70, added...)
	c.apply()
}

func (c *campaign) upgrade() {
	c.fleet.minor++
	c.story.tell("upgrade to %s", c.fleet.version())
	c.arm(70)
	c.apply()
}

func (c *campaign) beginTrial() {
	c.fleet.onTrial = true
	c.story.tell("try %s", c.fleet.programs())
	c.arm(20)
	c.apply()
}

func (c *campaign) endTrial() {
	c.fleet.onTrial = false
	if pick(c.random, "keep", "revert") == "keep" {
		c.fleet.minor++
	}
	c.story.tell("end the trial at %s", c.fleet.version())
	c.arm(20)
	c.apply()
}

// keyFiles are below /etc/kubernetes/pki.
var keyFiles = map[string]string{
	"ca":                  "ca.key",
	"etcd-ca":             "etcd/ca.key",
	"front-proxy-ca":      "front-proxy-ca.key",
	"service-account-key": "sa.key",
	"encryption-key":      "encryption.yaml",
}

func (c *campaign) rotate() {
	key := pick(c.random, "ca", "etcd-ca", "front-proxy-ca", "service-account-key", "encryption-key")
	undo := c.random.IntN(4) == 0
	servers := c.fleet.running(controlPlane)
	path := "/etc/kubernetes/pki/" + keyFiles[key]
	before := c.readOnEach(servers, path)
	if c.backup != nil {
		c.backup.hasOldKeys = true
	}
	c.arm(50)
	if undo {
		c.insist(onFleet("rotate", key, "--keep-old", "--yes", "--output=json"))
		c.collectSecrets()
		c.insist(onFleet("rotate", key, "--undo", "--yes", "--output=json"))
	} else {
		c.insist(onFleet("rotate", key, "--yes", "--output=json"))
	}
	after := c.readOnEach(servers, path)
	for i, h := range servers {
		if after[i] != after[0] {
			c.story.fail("%s differs between %s and %s", path, servers[0].Name, h.Name)
		}
		if unchanged := after[i] == before[i]; unchanged != undo {
			c.story.fail("is %s on %s as it was? %t, and it should be %t", path, h.Name, unchanged, undo)
		}
	}
}

func (c *campaign) reboot() {
	const bootID = "/proc/sys/kernel/random/boot_id"
	hosts := c.fleet.running(controlPlane, worker, etcdHost)
	c.random.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	hosts = hosts[:2]
	before := c.readOnEach(hosts, bootID)
	c.arm(10)
	c.insist(onFleet("reboot", "--hosts="+strings.Join(names(hosts), ","), "--yes", "--output=json"))
	for i, after := range c.readOnEach(hosts, bootID) {
		if after == before[i] {
			c.story.fail("%s was not rebooted", hosts[i].Name)
		}
	}
}

func (c *campaign) defragment() {
	c.arm(8, c.fleet.members()...)
	c.insist(onFleet("etcd", "defrag"))
}

// verify leaves the registries out, since the fleet's own does not exist.
func (c *campaign) verify() {
	c.arm(10)
	c.insist(onFleet("verify", "--skip=registries", "--output=json"))
}

func (c *campaign) addHosts(r role, count int) []*host {
	added := c.fleet.add(r, count)
	c.story.tell("list the new %s", strings.Join(names(added), " and "))
	c.hostsChanged()
	return added
}

// switchOff is for good.
func (c *campaign) switchOff(h *host) {
	c.story.tell("switch %s off for good", h.Name)
	h.gone = true
	c.hostsChanged()
	h.Stop()
}

func (c *campaign) hostsChanged() {
	c.keepPowered(nil)
	c.clients.use(c.fleet.machines(controlPlane))
}

// dropAbsent switches off the machines that have left the cluster, and deletes their lines.
func (c *campaign) dropAbsent() {
	for _, h := range c.fleet.hosts {
		if h.absent && !h.gone {
			c.switchOff(h)
		}
	}
	c.fleet.hosts = slices.DeleteFunc(c.fleet.hosts, func(h *host) bool { return h.absent })
}

func (c *campaign) readOnEach(hosts []*host, path string) []string {
	var contents []string
	for _, h := range hosts {
		contents = append(contents, h.ReadFile(path))
	}
	return contents
}
