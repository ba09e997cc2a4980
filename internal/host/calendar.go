package host

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// lastYear is the last that systemd accepts.
const lastYear = 2199

// NextElapse is the first time after from that a systemd calendar expression names.
// systemd judges the expression and spells it out. It is not asked for the time, since on RHEL 8 it can count only from now.
func NextElapse(ctx context.Context, expression string, from time.Time) (time.Time, error) {
	said, err := run(ctx, "systemd-analyze", "calendar", "--", expression)
	if err != nil {
		return time.Time{}, err
	}
	c, err := parseCalendar(said, time.Local)
	if err != nil {
		return time.Time{}, fmt.Errorf("read what systemd makes of %q: %w", expression, err)
	}
	next, found := c.next(from)
	if !found {
		return time.Time{}, fmt.Errorf("%q names no time in the future", expression)
	}
	return next.UTC(), nil
}

// calendar lists, in order, the values that each part of a time may have.
type calendar struct {
	weekdays, years, months, days, hours, minutes, seconds []int
	// fromEnd says that day 1 is the month's last.
	fromEnd bool
	zone    *time.Location
}

var (
	// normalForm matches such as "Mon..Fri *-*-* 00/6:30:00 Europe/Berlin". The weekdays and the zone may be missing.
	normalForm = regexp.MustCompile(`(?m)Normalized form: (?:([A-Z]\S*) )?(\S+)-(\S+)([-~])(\S+) (\S+):(\S+):(\S+)(?: (\S+))?$`)
	// term matches 5, 5/2, 5..9 and 5..9/2. It drops the fractions that seconds may have.
	term           = regexp.MustCompile(`^(\d+)(?:\.\d+)?(?:\.\.(\d+)(?:\.\d+)?)?(?:/(\d+)(?:\.\d+)?)?$`)
	weekdayNumbers = strings.NewReplacer("Mon", "1", "Tue", "2", "Wed", "3", "Thu", "4", "Fri", "5", "Sat", "6", "Sun", "7")
)

func parseCalendar(said string, local *time.Location) (calendar, error) {
	parts := normalForm.FindStringSubmatch(said)
	if parts == nil {
		return calendar{}, errors.New("it gives no normalized form")
	}
	var failures []error
	read := func(text string, lowest, highest int, backwards bool) []int {
		values, err := calendarValues(text, lowest, highest, backwards)
		failures = append(failures, err)
		return values
	}
	fromEnd := parts[4] == "~"
	c := calendar{
		weekdays: read(weekdayNumbers.Replace(parts[1]), 1, 7, false),
		years:    read(parts[2], 1970, lastYear, false),
		months:   read(parts[3], 1, 12, false),
		days:     read(parts[5], 1, 31, fromEnd),
		hours:    read(parts[6], 0, 23, false),
		minutes:  read(parts[7], 0, 59, false),
		seconds:  read(parts[8], 0, 59, false),
		fromEnd:  fromEnd,
		zone:     local,
	}
	// A name that is no zone's is one of the host's own abbreviations, such as CEST. systemd has refused any other.
	if zone, err := time.LoadLocation(parts[9]); err == nil && parts[9] != "" {
		c.zone = zone
	}
	return c, errors.Join(failures...)
}

// calendarValues spells a list of terms out. backwards is for days that count from the month's end, and yet repeat towards it.
func calendarValues(text string, lowest, highest int, backwards bool) (values []int, err error) {
	if text == "*" || text == "" {
		text = fmt.Sprintf("%d..%d", lowest, highest)
	}
	for item := range strings.SplitSeq(text, ",") {
		parts := term.FindStringSubmatch(item)
		if parts == nil {
			return nil, fmt.Errorf("%q is no number or range", item)
		}
		first, _ := strconv.Atoi(parts[1])
		last, _ := strconv.Atoi(parts[2])
		step, _ := strconv.Atoi(parts[3])
		switch {
		case parts[2] != "":
		case parts[3] == "":
			last = first
		case backwards:
			first, last = lowest, first
		default:
			last = highest
		}
		for offset := 0; offset <= last-first; offset += max(step, 1) {
			if backwards {
				values = append(values, last-offset)
			} else {
				values = append(values, first+offset)
			}
		}
	}
	slices.Sort(values)
	return values, nil
}

func (c calendar) next(from time.Time) (time.Time, bool) {
	year, month, day := from.In(c.zone).Date()
	for date := time.Date(year, month, day, 0, 0, 0, 0, time.UTC); date.Year() <= lastYear; date = date.AddDate(0, 0, 1) {
		if !c.hasDate(date) {
			continue
		}
		for _, hour := range c.hours {
			for _, minute := range c.minutes {
				for _, second := range c.seconds {
					at := time.Date(date.Year(), date.Month(), date.Day(), hour, minute, second, 0, c.zone)
					exists := at.Hour() == hour // summer time skips an hour
					if exists && at.After(from) {
						return at, true
					}
				}
			}
		}
	}
	return time.Time{}, false
}

func (c calendar) hasDate(date time.Time) bool {
	day := date.Day()
	if c.fromEnd {
		day = date.AddDate(0, 1, 1-day).AddDate(0, 0, -1).Day() + 1 - day
	}
	weekday := (int(date.Weekday())+6)%7 + 1 // systemd's week starts on Monday
	return slices.Contains(c.years, date.Year()) && slices.Contains(c.months, int(date.Month())) &&
		slices.Contains(c.days, day) && slices.Contains(c.weekdays, weekday)
}
