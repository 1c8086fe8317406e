# A cluster on which a test can stop a commit, a read or the worker at any step.
#
# Table t has its three rows on three shards.  A shard refuses the commit of a
# row whose note has the word "refuse", and delays that of one with "linger"
# while the test holds the point "shard1", "shard2" or "shard3".
#
#   $stage->hold('after_shard_commit');
#   my $writer = $stage->session('after_shard_commit:wait')->start('UPDATE ...');
#   $stage->await('after_shard_commit');
#   ...
#   $stage->release('after_shard_commit');
#
# The worker needs no setting: holding one of its points stops it there.  Shards
# commit one by one, unless "conf" sets global_index.atomic_commit.  Their logs
# survive a crash, unless "shard_conf" sets wal_level.
package GlobalIndex::Stage;

use strict;
use warnings FATAL => 'all';
use parent 'GlobalIndex::Cluster';

use Carp;
use GlobalIndex::Session;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(sleep time);

my $WORKER_POINTS = join ',', map { "$_:wait" } qw(
  worker_before_apply worker_before_commit worker_before_ack repair_read before_resolution);

my $GATE = <<~'SQL';
	CREATE FUNCTION x.gate(was jsonb, becomes jsonb) RETURNS void LANGUAGE plpgsql AS $$
	BEGIN
		IF becomes->>'note' ~ 'linger' THEN
			PERFORM pg_advisory_xact_lock_shared(hashtext('shard' || (becomes->>'s')));
		END IF;
		IF becomes->>'note' ~ 'refuse' THEN
			RAISE 'this commit is refused';
		END IF;
	END $$;
	SQL

# The parameters are the parent's, and "indexes", the statements that make them.
sub new
{
	my ($class, %params) = @_;
	my $self = $class->SUPER::new(%params,
		shard_conf => "wal_level = replica\n" . ($params{shard_conf} // ''),
		conf => "global_index.test_points = '$WORKER_POINTS'\nglobal_index.atomic_commit = off\n"
		  . ($params{conf} // ''));

	$self->make_t('foreign');
	$self->on($_)->sql($GATE . GlobalIndex::Cluster::at_commit_sql('x.gate')) for 1 .. 3;
	$self->sql($params{indexes});
	$self->wait_applied;
	return $self;
}

# The test's own session on a shard, or with 0 on the coordinator.  It outlives
# restarts, and costs less than a psql for each statement.
sub on
{
	my ($self, $number) = @_;
	my $node = $number ? $self->shard($number) : $self->coordinator;
	my $session = $self->{sessions}{ $node->name } //= GlobalIndex::Session->new($node);

	$session->ask('');
	return $session;
}

sub sql
{
	my ($self, $sql) = @_;
	return $self->{sessions} ? $self->on(0)->sql($sql) : $self->SUPER::sql($sql);
}

sub outcome
{
	my ($self, $sql) = @_;
	return $self->on(0)->ask($sql);
}

# Waits for a condition on the coordinator or on a shard.  Meanwhile it has the
# worker poll at once, which a wait for a token does.
sub wait_until
{
	my ($self, $condition, $number) = @_;
	my $deadline = time + $PostgreSQL::Test::Utils::timeout_default;

	while ((my $answer = $self->on($number // 0)->ask("SELECT ($condition)")) ne 't')
	{
		croak "timed out waiting until $condition: $answer" if time > $deadline;
		$self->outcome("SELECT global_index.wait_for('by_k', global_index.token(), '5ms')");
		sleep 0.005;
	}
	return 1;
}

sub wait_applied
{
	my ($self) = @_;
	my $now = $self->sql('SELECT clock_timestamp()');

	return $self->wait_until(
		"SELECT bool_and(state = 'ready' AND watermark >= '$now') FROM global_index.watermarks");
}

# Makes by_k anew as a unique index on a new server "ix", and returns that node.
sub use_index_server
{
	my ($self) = @_;
	my $node = $self->add_server('ix');

	$self->sql(<<~'SQL');
		DROP INDEX by_k;
		CREATE UNIQUE INDEX by_k ON t USING global (k) WITH (direct_writes = accept, servers = 'ix');
		CALL wait_ready()
		SQL
	return $node;
}

# A new session on the coordinator, which obeys these test points.
sub session
{
	my ($self, @points) = @_;
	return GlobalIndex::Session->new($self->coordinator,
		sprintf "SET global_index.test_points = '%s'", join ',', @points);
}

sub _server_of
{
	my ($point) = @_;
	return $point =~ /^shard(\d)$/ ? $1 : 0;
}

sub hold
{
	my ($self, $point) = @_;
	return $self->on(_server_of($point))->sql("SELECT pg_advisory_lock(hashtext('$point'))");
}

sub release
{
	my ($self, $point) = @_;
	return $self->on(_server_of($point))->sql("SELECT pg_advisory_unlock(hashtext('$point'))");
}

# Waits until a process has stopped at a point, and returns its ID.
sub await
{
	my ($self, $point) = @_;
	my $waiter = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted
				  AND objid = hashtext('$point')::oid LIMIT 1";

	$self->wait_until("EXISTS ($waiter)", _server_of($point));
	return $self->on(_server_of($point))->sql($waiter);
}

# Starts statements in a new session, and returns it once it is at the point.
sub stop_at
{
	my ($self, $point, $sql, @points) = @_;

	$self->hold($point);
	my $session = $self->session("$point:wait", @points)->start($sql);
	$self->await($point);
	return $session;
}

# Runs a write that commits on its shards and then fails on the coordinator.
sub half_commit
{
	my ($self, $sql) = @_;
	my $answer = $self->session('after_shard_commit:error')->ask($sql);

	croak "$answer from: $sql" if $answer ne 'error P0001';
	return;
}

# Leaves a lingering write open on its shard, in the middle of its commit, after
# its session on the coordinator has ended.  let_go() ends it.
sub orphan
{
	my ($self, $number, $sql) = @_;
	my $session = $self->session;
	my $pid = $session->sql('SELECT pg_backend_pid()');

	$self->hold("shard$number");
	$session->start($sql);
	$self->await("shard$number");
	$self->sql("SELECT pg_terminate_backend($pid)");
	$self->wait_until("NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = $pid)");
	return;
}

sub let_go
{
	my ($self, $number) = @_;

	$self->release("shard$number");
	$self->hold("shard$number");
	return $self->release("shard$number");
}

# Changes a shard's first row, straight on the shard, to give the worker work.
sub _nudge
{
	my ($self, $number) = @_;
	my $n = 1000 + ++$self->{nudges};

	$self->on($number)->sql("UPDATE t SET n = $n WHERE id = $number");
	return $n;
}

# Stops the worker, with nothing but a change to shard 1 in hand.
sub pause_worker
{
	my ($self) = @_;

	$self->wait_trimmed;
	$self->hold('worker_before_apply');
	$self->_nudge(1);
	return $self->await('worker_before_apply');
}

sub resume_worker
{
	my ($self) = @_;
	return $self->release('worker_before_apply');
}

# Returns once the worker has been through a shard's log twice from now on, so
# whatever it leaves there it leaves on purpose.  Needs an index by_n on n.
sub worker_rounds
{
	my ($self, $number) = @_;

	$self->wait_until(sprintf "EXISTS (SELECT FROM global_index.locate('by_n', %d))",
		$self->_nudge($number))
	  for 1, 2;
	return;
}

# The query that counts the records in a shard's log.
sub _log_count
{
	my ($self, $number) = @_;
	return $self->on($number)->sql(<<~'SQL');
		SELECT format('SELECT count(*) FROM %s', oid::regclass) FROM pg_class
		WHERE relnamespace::regnamespace::text ~ '^global_index_shard' AND relname = 'log'
		SQL
}

sub log_size
{
	my ($self, $number) = @_;
	return $self->on($number)->sql($self->_log_count($number));
}

sub wait_trimmed
{
	my ($self, @numbers) = @_;

	$self->wait_until(sprintf('(%s) = 0', $self->_log_count($_)), $_)
	  for @numbers ? @numbers : 1 .. 3;
	return 1;
}

# An expression for a partition's column in the view "watermarks", for index by_k.
sub status
{
	my ($self, $partition, $column) = @_;
	return "(SELECT $column FROM global_index.watermarks
			 WHERE index_name = 'by_k' AND partition_name = '$partition')";
}

# The IDs of the rows that have a key, by a covering read and by a pointer read.
sub find
{
	my ($self, $key, $session) = @_;
	my ($covering, $pointer) = map {
		($session // $self->on(0))->ask("SELECT id FROM t WHERE k = '$key' $_ ORDER BY id") =~ s/\n/ /gr
	} '', 'AND live';

	return $covering eq $pointer ? $covering : "covering: $covering; pointer: $pointer";
}

# The IDs of the rows that have an entry for a key in by_k.
sub entries
{
	my ($self, $key) = @_;
	return $self->sql("SELECT string_agg(row_key ->> 1, ' ' ORDER BY row_key -> 1)
					   FROM global_index.locate('by_k', '$key')");
}

# Tests that the indexes become whole and trusted by themselves.
sub recovers_ok
{
	my ($self, $name) = @_;
	local $Test::Builder::Level = $Test::Builder::Level + 1;

	$self->wait_applied;
	$self->wait_trimmed;
	return is($self->faults . $self->contacted("SELECT * FROM t WHERE k = 'nobody'"), '{}', $name);
}

1;
