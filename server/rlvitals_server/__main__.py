from rlvitals_server.cli import main

main()
