package sim

import (
	"cmp"
	"time"

	"slipway/internal/condition"
	"slipway/internal/finding"
	"slipway/internal/node"
	"slipway/internal/op/rotate"
	"slipway/internal/rotation"
)

// beginRotation makes the new keys, and writes nothing.
func (t *task) beginRotation(choice rotate.Choice) (rotation.Rotation, error) {
	if t.m.etcdHost { // it is only asked whether it could
		return rotation.Rotation{Pairs: map[rotation.Subject]rotation.Pair{rotation.EtcdCA: {}}}, nil
	}
	stored, err := t.storedConfig(true)
	if err != nil {
		return rotation.Rotation{}, err
	}
	t.w.lastKey++
	begun := rotation.Rotation{ID: time.Now().UTC().Format("20060102T150405Z"), Pairs: map[rotation.Subject]rotation.Pair{}}
	for _, subject := range choice.Subjects {
		if subject == rotation.Encryption && !read(stored).flags.readsKeyFile {
			if choice.WhereItCan {
				continue
			}
			return begun, finding.Errorf(rotation.Finding, "%s cannot be rotated: slipway does not encrypt this cluster's Secrets", subject)
		}
		next := t.w.lastKey
		if choice.ToClear {
			next = noKey
		}
		begun.Pairs[subject] = rotation.Pair{Old: t.m.keys[indexOf(subject)].uses.real(subject), New: next.real(subject)}
	}
	return begun, nil
}

// rotate takes the node through one stage.
func (t *task) rotate(asked rotate.Task) error {
	m, keys, stage := t.m, asked.Rotation, asked.Stage
	if err := t.open(node.Rotate, condition.RotateNode); err != nil {
		return err
	}
	if m.etcdHost && (keys.Pairs[rotation.CA].New.Private != nil || keys.Pairs[rotation.Encryption].New.Provider != nil) {
		t.w.fail("the etcd host %s is sent keys that are not etcd's", m.name)
	}
	record := func(done rotation.Stage) step {
		return t.does(func() {
			t.begin(node.Rotate)
			m.rotation.Rotation, m.rotation.Done = keys, done
			if done >= rotation.Drop && keys.Has(rotation.CA) {
				m.rotation.FormerCAs = with(m.rotation.FormerCAs, keyOf(keys.Pairs[rotation.CA].Old).authority().pin)
			}
			if done == rotation.Finished && m.etcdHost && keys.Has(rotation.CA) {
				m.recordedCAs = only(keyOf(keys.Pairs[rotation.CA].New)).pins()
			}
			if done == rotation.Finished {
				m.rotation.Pairs = nil
			}
		})
	}
	if stage == rotation.Finished {
		return t.run(record(stage), t.finish(node.Rotate))
	}

	steps := []step{record(stage - 1)}
	if stage.OfKubelets() {
		steps = append(steps, t.kubeletSteps(asked)...)
	} else {
		next, err := t.keysAt(keys, stage)
		if err != nil {
			return err
		}
		steps = append(steps, t.restartPods(node.Rotate, keys.Has(rotation.EtcdCA) && m.hasEtcd, func() { m.keys = next })...)
	}
	if err := t.attempt(node.Rotate, steps...); err != nil {
		return err
	}
	return t.run(record(stage), t.finish(node.Rotate))
}

func (t *task) kubeletSteps(asked rotate.Task) []step {
	m := t.m
	restart := t.does(func() {
		if pair, rotates := asked.Rotation.Pairs[rotation.CA]; rotates {
			old, next := keyOf(pair.Old), keyOf(pair.New)
			neverHadOld := !m.hasServer && asked.ClusterStage >= rotation.Drop && !m.kubeletKeys.accepts.has(old)
			m.kubeletKeys = m.kubeletKeys.at(asked.Stage, old, next)
			if neverHadOld {
				m.kubeletKeys.accepts = setOf(next)
			}
		}
		m.restartKubelet()
	})
	if asked.ClusterStage > asked.Stage && asked.Stage < rotation.KubeletsSwitch { // a late node is proved at its switch
		return []step{restart}
	}
	return []step{restart, t.awaitKubelet}
}

// keysAt are those of a control plane or an etcd host after a stage.
func (t *task) keysAt(keys rotation.Rotation, stage rotation.Stage) (keyrings, error) {
	m, after := t.m, t.m.keys
	for _, subject := range keys.Subjects() {
		if m.etcdHost && subject != rotation.EtcdCA {
			continue
		}
		old, next := keyOf(keys.Pairs[subject].Old), keyOf(keys.Pairs[subject].New)
		ring := &after[indexOf(subject)]
		if subject != rotation.Encryption && ring.accepts&setOf(old, next) == 0 {
			return after, finding.Errorf(rotation.Finding, "its %s is neither the key that is being replaced nor the new one", subject).
				Next("give it the same file as the other control planes have")
		}
		*ring = ring.at(stage, old, next)
	}
	if !keys.Has(rotation.Encryption) || m.etcdHost {
		return after, nil
	}
	after[encryptionKey].accepts |= setOf(noKey)
	if !m.flags.readsKeyFile {
		return after, finding.Errorf(rotation.Finding, "this API server does not read encryption.yaml").
			Next("run `slipway apply` here first")
	}
	if data := cmp.Or(m.view(), m.data); data != nil && data.secrets&^after[encryptionKey].accepts != 0 {
		return after, finding.Errorf(rotation.Finding, "some Secrets still need the old key, so it stays").
			Next("run the same command again")
	}
	return after, nil
}

// rewriteSecrets stores them all again through this host's API server, and checks in etcd that no other form is left.
func (t *task) rewriteSecrets() error {
	m := t.m
	if !m.serves() {
		return errNoAPI()
	}
	wanted := setOf(m.secretKeys().uses)
	if err := t.run(t.writes(func(d *dataset) { d.secrets = wanted })); err != nil {
		return err
	}
	if data := m.view(); data == nil || data.secrets != wanted {
		return finding.Errorf(rotation.Finding, "some Secrets could not be stored again").Next("run the same command again")
	}
	return nil
}

func (t *task) countSecrets() (rotate.SecretCount, error) {
	var count rotate.SecretCount
	if t.m.view() == nil {
		return count, errNoAPI()
	}
	for _, k := range t.m.view().secrets.list() {
		if k == noKey {
			count.Clear++
		} else {
			count.Encrypted++
		}
	}
	return count, nil
}
