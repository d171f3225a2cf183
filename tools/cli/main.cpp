#include <rallypoint/error.hpp>

#include "commands.hpp"
#include "console.hpp"

int main(int argc, char** argv) {
  namespace cli = rallypoint::cli;
  try {
    return cli::parse_command_line(argc, argv)();
  } catch (const cli::UsageError& error) {
    cli::say(error.what());
    return cli::exit_wrong_usage;
  } catch (const rallypoint::Error& error) {
    cli::say(error.what());
    return error.code() == rallypoint::ErrorCode::invalid_argument ? cli::exit_wrong_usage : cli::exit_job_failed;
  } catch (const std::exception& error) {
    cli::say(error.what());
    return cli::exit_job_failed;
  }
}
