# pg_upgrade carries what release 1.0 has made to a server with today's library,
# where the extension is then updated.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::PgUpgrade qw(upgrade_target pg_upgrade_ok);
use GlobalIndex::Release;
use Test::More;

my $cluster = GlobalIndex::Release->new($ENV{GLOBAL_INDEX_OLD_RELEASE_BINDIR});
my $old = $cluster->coordinator;
my $new = upgrade_target($old);

$cluster->stop_with_backlog;
pg_upgrade_ok($old, $new);
$new->configure("shared_preload_libraries = 'global_index'")->start;
$cluster->set_coordinator($new);
$cluster->answers_ok('reads are right before the update');

$cluster->update_ok;
$cluster->migrated_ok;
$cluster->whole_ok;
$cluster->keeps_accepting_ok;
$cluster->nothing_rebuilt_ok;
$cluster->gets_btree_ok;
$cluster->equals_fresh_ok;

done_testing();
