# These would look for a network that a test host does not have, or only cost time.
for unit in apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer fstrim.timer dnf-makecache.timer; do
  ln -sf /dev/null "etc/systemd/system/$unit"
done
