package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// iptablesTables are the tables in which iptables keeps its chains, when nftables is behind it.
var iptablesTables = []string{"filter", "nat", "mangle", "raw"}

// ListPacketRules names the tables, chains, ipsets and virtual servers that are some program's, for DeletePacketRules.
func ListPacketRules(ctx context.Context, owner RuleOwner) ([]string, error) {
	tables, chains, err := nftablesOf(owner)
	var names []string
	for _, table := range tables {
		names = append(names, "the nftables table "+table.Name)
	}
	for _, chain := range chains {
		if owner.HasChain(chain.Table.Name, chain.Name) {
			names = append(names, "the iptables chain "+chain.Name)
		}
	}
	for _, program := range owner.ownPrograms(legacyPrograms()) {
		saved, unread := run(ctx, program+"-save")
		_, legacy := withoutChains(saved, owner)
		for _, name := range legacy {
			names = append(names, "the iptables chain "+name)
		}
		err = errors.Join(err, unread)
	}
	ofIPVS, unread := listIPVS(owner)
	names = append(names, ofIPVS...)
	slices.Sort(names)
	return slices.Compact(names), errors.Join(err, unread)
}

// DeletePacketRules removes what ListPacketRules names, and the rules that jump to those chains. All other rules stay.
// It needs no program on a host whose rules are in nftables, as they are where only pods have an iptables.
func DeletePacketRules(ctx context.Context, owner RuleOwner) error {
	chainsErr := errors.Join(deleteFromNftables(owner), deleteFromLegacy(ctx, owner))
	// The kernel keeps an ipset for as long as a rule names it, so the sets go last.
	return errors.Join(chainsErr, deleteIPVS(ctx, owner))
}

// DropsForwarded reports that the policy of iptables' FORWARD chain is to drop, as Docker and ufw set it.
func DropsForwarded(ctx context.Context) (bool, error) {
	_, chains, err := nftablesOf(RuleOwner{})
	drops := slices.ContainsFunc(chains, func(chain *nftables.Chain) bool {
		return chain.Name == "FORWARD" && chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop
	})
	for _, program := range legacyPrograms() {
		saved, unread := run(ctx, program+"-save")
		drops = drops || strings.Contains(saved, "\n:FORWARD DROP")
		err = errors.Join(err, unread)
	}
	return drops, err
}

// nftablesOf gives the owner's tables, and all the chains of iptables.
func nftablesOf(owner RuleOwner) (tables []*nftables.Table, chains []*nftables.Chain, err error) {
	var kernel nftables.Conn
	tables, err = kernel.ListTables()
	if errors.Is(err, syscall.EPROTONOSUPPORT) || errors.Is(err, syscall.EOPNOTSUPP) { // a kernel without nftables has no rules there
		return nil, nil, nil
	}
	if err == nil {
		chains, err = kernel.ListChains()
	}
	tables = slices.DeleteFunc(tables, func(table *nftables.Table) bool { return !slices.Contains(owner.Tables, table.Name) })
	families := map[nftables.TableFamily]RuleFamily{nftables.TableFamilyIPv4: IPv4Rules, nftables.TableFamilyIPv6: IPv6Rules}
	chains = slices.DeleteFunc(chains, func(chain *nftables.Chain) bool {
		inFamily := owner.Family == "" || owner.Family == families[chain.Table.Family]
		return !inFamily || !slices.Contains(iptablesTables, chain.Table.Name)
	})
	return tables, chains, err
}

// deleteFromNftables sends one change at a time: a transaction with thousands of chains overflows the socket's buffer.
func deleteFromNftables(owner RuleOwner) error {
	tables, chains, err := nftablesOf(owner)
	if err != nil {
		return err
	}
	kernel, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return err
	}
	defer func() { _ = kernel.CloseLasting() }()
	var failures []error
	commit := func(name string) {
		if err := kernel.Flush(); err != nil {
			failures = append(failures, fmt.Errorf("delete %s: %w", name, err))
		}
	}
	for _, table := range tables {
		kernel.DelTable(table)
		commit(table.Name)
	}
	own := slices.DeleteFunc(slices.Clone(chains), func(chain *nftables.Chain) bool { return !owner.HasChain(chain.Table.Name, chain.Name) })
	for _, chain := range chains {
		switch {
		case owner.HasChain(chain.Table.Name, chain.Name):
			kernel.FlushChain(chain)
		case len(own) > 0:
			failures = append(failures, deleteJumps(kernel, chain, owner))
		}
		commit("the rules in " + chain.Name)
	}
	for _, chain := range own {
		kernel.DelChain(chain)
		commit(chain.Name)
	}
	return errors.Join(failures...)
}

func deleteJumps(kernel *nftables.Conn, chain *nftables.Chain, owner RuleOwner) error {
	rules, err := kernel.GetRules(chain.Table, chain)
	if err != nil {
		return fmt.Errorf("read the rules in %s: %w", chain.Name, err)
	}
	jumps := func(step expr.Any) bool {
		verdict, is := step.(*expr.Verdict)
		return is && owner.HasChain(chain.Table.Name, verdict.Chain)
	}
	for _, rule := range rules {
		if slices.ContainsFunc(rule.Exprs, jumps) {
			rule.Table, rule.Chain = chain.Table, chain
			err = errors.Join(err, kernel.DelRule(rule))
		}
	}
	return err
}

// ownPrograms keeps those of the owner's family.
func (o RuleOwner) ownPrograms(programs []string) []string {
	return slices.DeleteFunc(programs, func(program string) bool { return !strings.HasPrefix(program, string(o.Family)) })
}

// legacyPrograms are the host's own for the tables that are not in nftables. Pods write there only on a host that does so itself.
func legacyPrograms() (programs []string) {
	for _, family := range []string{"ip", "ip6"} {
		if inUse, _ := os.ReadFile("/proc/net/" + family + "_tables_names"); len(inUse) == 0 { // it is missing without the module
			continue
		}
		for _, program := range []string{family + "tables-legacy", family + "tables"} {
			if _, err := exec.LookPath(program + "-save"); err == nil {
				programs = append(programs, program)
				break
			}
		}
	}
	return programs
}

func deleteFromLegacy(ctx context.Context, owner RuleOwner) error {
	for _, program := range owner.ownPrograms(legacyPrograms()) {
		saved, err := run(ctx, program+"-save")
		if err != nil {
			return err
		}
		script, chains := withoutChains(saved, owner)
		if len(chains) == 0 {
			continue
		}
		restore := exec.CommandContext(ctx, program+"-restore", "--noflush", "--wait")
		restore.Stdin = strings.NewReader(script)
		if said, err := restore.CombinedOutput(); err != nil {
			return fmt.Errorf("%s-restore: %w: %s", program, err, said)
		}
	}
	return nil
}

// jumpTarget is at the end of a rule, since a jump to a chain takes no options.
var jumpTarget = regexp.MustCompile(` -[jg] ([^\s"]+)$`)

// withoutChains turns the output of iptables-save into the input with which `iptables-restore --noflush` deletes an owner's chains.
func withoutChains(saved string, owner RuleOwner) (script string, chains []string) {
	var table string
	var lines, deletions []string
	for line := range strings.SplitSeq(saved, "\n") {
		words := strings.Fields(line)
		switch {
		case strings.HasPrefix(line, "*"):
			table = line[1:]
			lines = append(lines, line)
		case strings.HasPrefix(line, ":") && owner.HasChain(table, words[0][1:]):
			name := words[0][1:]
			chains = append(chains, name)
			lines = append(lines, "-F "+name)
			deletions = append(deletions, "-X "+name)
		case strings.HasPrefix(line, "-A ") && !owner.HasChain(table, words[1]):
			if target := jumpTarget.FindStringSubmatch(line); target != nil && owner.HasChain(table, target[1]) {
				lines = append(lines, "-D"+strings.TrimPrefix(line, "-A"))
			}
		case line == "COMMIT":
			lines = slices.Concat(lines, deletions, []string{line})
			deletions = nil
		}
	}
	return strings.Join(lines, "\n") + "\n", chains
}
