# What release 1.0 has made is opened where it is: today's library is installed,
# the coordinator is restarted, and then the extension is updated.
use strict;
use warnings FATAL => 'all';

use GlobalIndex::Release;
use Test::More;

my $cluster = GlobalIndex::Release->new($ENV{GLOBAL_INDEX_RELEASE_BINDIR});

$cluster->stop_with_backlog;
$cluster->install_library;
$cluster->interim_ok;

$cluster->update_ok;
$cluster->answers_ok('reads are right at once');
$cluster->migrated_ok;
$cluster->whole_ok;
$cluster->keeps_accepting_ok;
$cluster->nothing_rebuilt_ok;
$cluster->gets_btree_ok;
$cluster->equals_fresh_ok;

done_testing();
