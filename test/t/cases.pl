# Runs the cases in test/cases, and compares every outcome with that of an
# unpartitioned table with B-trees.
#
# A case starts from the table of make_t(), once with local partitions and once
# with t2 and t3 on shards.  It ends with equal tables and nothing for verify()
# to report.  A statement is a line, and the indented lines after it.
#
#   == name [layout]      starts a case, which may be for one layout only
#   ! statement           runs on the shards too
#   a ||| b               runs a on the coordinator and b on the twin
#   ... -- error 23505    must fail in this way; all others must succeed
#   ... -- asks shard2    contacts just these shards, or "none"
#
# GLOBAL_INDEX_CASES is a pattern that selects cases by name.  Those that need
# ICU are left out on a server without it.
use strict;
use warnings FATAL => 'all';

use File::Basename qw(basename dirname);
use GlobalIndex::Cluster;
use GlobalIndex::Twin;
use PostgreSQL::Test::Utils;
use Test::More;

my $cluster = GlobalIndex::Cluster->new(shards => 0);
$cluster->sql("SELECT add_shard('shard2'), add_shard('shard3')");
my $has_icu = $cluster->has_icu;
my $twin = GlobalIndex::Twin->new($cluster);
my @shards = map { $twin->connection("regress_shard_shard$_") } 2, 3;

sub read_cases
{
	my ($file) = @_;
	my (undef, @texts) = split /^== /m, slurp_file($file) =~ s/^#.*\n//mgr;
	my @cases;

	for my $text (@texts)
	{
		my ($title, @statements) = map { s/\n\t+/\n/gr } split /\n+(?![\t\n])/, $text;
		my @layouts = $title =~ s/ \[(\w+)\]$// ? ($1) : qw(local mixed);

		push @cases, map { [ basename($file, '.txt') . ": $title", $_, @statements ] } @layouts;
	}
	return @cases;
}

sub start_case
{
	my ($layout) = @_;
	my $forget = 'RESET ALL; DEALLOCATE ALL; DROP SCHEMA IF EXISTS own CASCADE;
		CREATE SCHEMA own; SET search_path = own, public, regress';

	$twin->both('ROLLBACK');
	$twin->sql($forget);
	$twin->sql("SET search_path = public, regress");
	$twin->sql("CALL make_t('$layout')");
	$twin->sql('SET search_path = own, public, regress');
	$twin->twin_sql(
		"$forget; DROP SCHEMA IF EXISTS x CASCADE; CREATE SCHEMA x;
		CREATE TABLE t (s int, id int, k text, n int, note text, live bool DEFAULT true,
			PRIMARY KEY (s, id));
		INSERT INTO t VALUES (1, 1, 'ant', 10, 'a'), (2, 2, 'bee', 20, 'b'), (3, 3, 'cat', 30, 'c')");
}

# Returns what is wrong with the statement's outcome, if anything.
sub run_statement
{
	my ($layout, $line) = @_;
	my $error = $line =~ s/\s+-- (error \w{5})\z// ? $1 : undef;
	my $asks = $line =~ s/\s+-- asks (.*)\z// && $layout eq 'mixed' ? $1 : undef;

	if ($line =~ s/\A! // && $layout eq 'mixed')
	{
		$_->do($line) for @shards;
	}
	$twin->sql('SELECT mark()') if $asks;

	my ($got, $expected) = $twin->both(split /\s\|\|\|\s/, $line);
	return "$line\ngives $got\nbut the twin gives $expected\n" . $twin->errors
	  if $got ne $expected;
	return "$line\ngives $got\n" . $twin->errors if $error ? $got ne $error : $got =~ /^error/;

	if ($asks)
	{
		my $asked = $twin->sql("SELECT array_to_string(contacted(), ' ')") || 'none';
		return "$line\nasks $asked" if $asked ne $asks;
	}
	$twin->sql('CALL wait_ready()') if $line =~ /USING global/ && !$error;
	return;
}

for my $case (map { read_cases($_) } glob dirname(__FILE__) . '/../cases/*.txt')
{
	my ($name, $layout, @statements) = @$case;
	next if $name !~ ($ENV{GLOBAL_INDEX_CASES} // '.');
	next if !$has_icu && grep { /provider = icu/ } @statements;

	start_case($layout);
	my @problems = map { run_statement($layout, $_) } @statements, 'SELECT * FROM t';
	push @problems, grep { $_ ne '0' } $twin->outcome('SELECT faults()');
	is(join("\n", @problems), '', "$name, $layout");
}

done_testing();
