package shelf

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// memory is a store that costs no disk.
type memory map[string][]byte

func (m memory) Place(name string) string { return name }

func (m memory) Put(_ context.Context, name string, fill func(io.Writer) error) error {
	var content bytes.Buffer
	if err := fill(&content); err != nil {
		return err
	}
	m[name] = content.Bytes()
	return nil
}

func (m memory) Get(_ context.Context, name string) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(m[name])), nil
}

func (m memory) Delete(_ context.Context, name string) error {
	delete(m, name)
	return nil
}

func (m memory) Sizes(context.Context) (map[string]int64, error) {
	sizes := map[string]int64{}
	for name, content := range m {
		sizes[name] = int64(len(content))
	}
	return sizes, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantNames(t *testing.T, s Shelf, want ...string) {
	t.Helper()
	sizes, err := s.Sizes(t.Context())
	must(t, err)
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(sizes)); !slices.Equal(got, want) {
		t.Errorf("the store has %q, want %q", got, want)
	}
}

func hourly(at time.Time) (time.Time, error) { return at.Truncate(time.Hour).Add(time.Hour), nil }

func hour(n int) time.Time { return time.Date(2026, 1, 1, n, 0, 0, 0, time.UTC) }

// put adds a backup as a timer does. If item.Good is set, it has passed its tests.
func put(t *testing.T, s Shelf, item Item) string {
	t.Helper()
	existing, err := List(t.Context(), s)
	must(t, err)
	if item.Cluster == "" {
		item.Cluster = ours
	}
	if item.Taker == "" {
		item.Taker = TakerID("cp1")
	}
	name := item.Named(true, existing).Name
	_, err = Add(t.Context(), s, name, writing("data", nil))
	must(t, err)
	if item.Good {
		must(t, MarkGood(t.Context(), s, name, "cp1", false))
	}
	return name
}

func TestOnlyTheClustersOwnOldBackupsGo(t *testing.T) {
	s := Folder(t.TempDir())
	const ofAnEarlierRelease = "slipway-" + ours + "-20260101T000000Z.tar.gz"
	for _, name := range []string{"notes.txt", ofAnEarlierRelease, ofAnEarlierRelease + ".copy"} {
		must(t, s.Put(t.Context(), name, writing("data", nil)))
	}
	foreign := put(t, s, Item{Cluster: theirs, Time: hour(1)})
	put(t, s, Item{Time: hour(1)})
	put(t, s, Item{Time: hour(2), Good: true})
	previous := put(t, s, Item{Time: hour(3), Good: true})
	failed := put(t, s, Item{Time: hour(4)})
	fromAWrongClock := put(t, s, Item{Time: hour(9000), Good: true})
	newest := put(t, s, Item{Time: hour(5), Good: true})

	deleted, err := Thin(t.Context(), s, newest, 2, hourly)
	if err != nil || len(deleted) != 3 {
		t.Errorf("deleted %q, with %v", deleted, err)
	}
	wantNames(t, s, "notes.txt", ofAnEarlierRelease+".copy", foreign, failed,
		previous, previous+goodSuffix, fromAWrongClock, fromAWrongClock+goodSuffix, newest, newest+goodSuffix)
	if _, _, err := Newest(t.Context(), s); err == nil || !strings.Contains(err.Error(), "several clusters") {
		t.Errorf("got %v", err)
	}
}

func TestTheLatestIsTheNewestGoodOne(t *testing.T) {
	s := memory{}
	put(t, s, Item{Time: hour(1)})
	if _, _, err := Newest(t.Context(), s); err == nil || !strings.Contains(err.Error(), "known to be good") {
		t.Errorf("got %v", err)
	}
	good := put(t, s, Item{Time: hour(2), Outage: NoAPI, Good: true})
	put(t, s, Item{Time: hour(3)})
	put(t, s, Item{Time: hour(4), Outage: NoQuorum, Good: true}) // no record can make up for the quorum
	name, warnings, err := Newest(t.Context(), s)
	if err != nil || name != good || !strings.Contains(warnings.Error(), "2 later") {
		t.Errorf("got %s, %v and %v", name, warnings, err)
	}
}

func TestNamesOfOneSecondDiffer(t *testing.T) {
	s := memory{}
	for _, node := range []string{"cp1", "cp2", "cp1", strings.Repeat("long.", 50)} {
		put(t, s, Item{Time: hour(1), Taker: TakerID(node)})
	}
	if items, _ := List(t.Context(), s); len(items) != 4 {
		t.Errorf("got %+v", items)
	}
}

// TestNoBurstOrOutagePushesTheHistoryOut runs random days of regular backups, bursts, outages, failures and silence.
func TestNoBurstOrOutagePushesTheHistoryOut(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 28))
			keep, s := 1+random.IntN(6), memory{}
			var counted, firsts []string
			for n := range 40 {
				outage := []Outage{"", "", "", NoAPI, NoQuorum}[random.IntN(5)]
				begun := false
				for second := range []int{0, 1, 1, 1, 12}[random.IntN(5)] {
					item := Item{Time: hour(n).Add(time.Duration(second) * time.Second), Outage: outage}
					item.Taker = TakerID(fmt.Sprint("cp", random.IntN(3)))
					item.Good = outage != NoQuorum && random.IntN(5) > 0
					name := put(t, s, item)
					deleted, err := Thin(t.Context(), s, name, keep, hourly)
					must(t, err)
					if !item.counts() {
						if len(deleted) > 0 {
							t.Fatalf("%s, which is good: %t, cost %q", name, item.Good, deleted)
						}
						continue
					}
					counted = append(counted, name)
					if !begun {
						firsts, begun = append(firsts, name), true
					}
					wantHistory(t, s, slices.Concat(counted[max(0, len(counted)-keep):], firsts[max(0, len(firsts)-keep):]))
				}
			}
		})
	}
}

// wantHistory holds the backups that count to exactly these.
func wantHistory(t *testing.T, s memory, want []string) {
	t.Helper()
	items, err := List(t.Context(), s)
	must(t, err)
	var got []string
	for _, item := range items {
		if item.counts() {
			got = append(got, item.Name)
		}
	}
	slices.Sort(want)
	if want = slices.Compact(want); !slices.Equal(got, want) {
		t.Fatalf("the history is %q, want %q", got, want)
	}
	for name := range s {
		if backup, isRecord := strings.CutSuffix(name, goodSuffix); isRecord && s[backup] == nil {
			t.Fatalf("%s has outlived its backup", name)
		}
	}
}
